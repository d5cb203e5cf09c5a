"""What a column's name suggests. A name alone decides nothing: the values must bear it out."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from sweeper.dataset.leaks import AFTER_THE_FACT, USAGE, words_of
from sweeper.dataset.periods import PERIOD_WORDS, TIME_WORDS

# In each list of names, the surest come first.
LABELS = (
    *("label", "labels", "target", "y", "y true", "true label", "truth", "ground truth", "gold", "gold label"),
    *("gold answer", "correct answer", "reference", "expected"),
    *(
        f"{qualifier} {noun}"
        for qualifier in ("gold", "golden", "true", "correct", "expected", "reference", "actual", "ground truth")
        for noun in ("label", "answer", "class", "category", "output", "standard")
    ),
    *("gold result", "golden result", "expected result", "golden", "ideal", "class", "answer"),
)
SPLITS = ("split", "set", "subset", "partition", "fold")
PROPENSITIES = ("propensity", "propensity score", "logging probability", "action probability")
# Words that name the model column of a long table, and the words that may follow them, as in model_name.
_PERSON_WORDS = (
    "annotator",
    "rater",
    "worker",
    "observer",
    "subj",
    "reviewer",
    "labeler",
    "labeller",
    "coder",
    "turker",
)
_MODEL_WORDS = ("model", "llm", "engine", "system", "deployment", "provider", "expert", *_PERSON_WORDS)
_MODEL_SUFFIXES = ("", "name", "label", "group", "id")
_GRADER_WORDS = {"judge", "grader", "grading", "scorer", "embedding"}
# Words that name a part of a record, and neither a model nor what a grade measures.
_RECORD_WORDS = {
    *("output", "outputs", "response", "result", "results", "feedback", "metric", "metrics", "score", "scores", "data"),
    *("eval", "evaluation", "grading", "check", "assertion", "verification", "value", "test", "answer", "final"),
}
# Words that may accompany a grade's word without changing what it measures, as in exact_match_score.
_GRADE_QUALIFIERS = {"is", "was", "at", "exact", "match", "norm", "strict", "overall", "llm", "human", "model", "task"}
# Words that end the name of something that is better where it is lower.
_INVERTING_WORDS = {"not", "non", "error", "failure", "hallucination", "toxicity", "refusal", "risk", "bias", "anomaly"}
_RETRY_WORDS = {"attempt", "retry", "retries", "try"}
_TELEMETRY_WORDS = {"error", "cache", "cached", "stream", "retries", "retry", "time", "latency", "usage", "token"}

# Patterns for a word at either end of a column's name, with the model's name as the rest.
_SURE_GRADES = ("is.?correct", "correct", "correctness")
_ROLE_WORDS = {
    "prediction": (
        "pred.?ans(?:wer)?",
        "prediction",
        "predicted",
        "pred",
        "answer",
        "label",
        "guess",
        "output",
        "response",
    ),
    "scores": ("logits", "scores", "probabilities", "probs", "proba", "logprobs"),
    "confidence": ("confidence", "confidence.?score", "conf", "probability", "prob", "certainty"),
    "correct": (
        *_SURE_GRADES,
        *("grade", "accuracy", "acc", "right", "passed", "pass", "score", "ok", "success", "status", "result"),
        *("exact.?match", "em", "f1", "verdict", "solved", "resolved", "reward"),
    ),
    "loss": ("loss",),
    "price": ("total.?cost", "cost.?usd", "price", "cost", "usd", "dollars", "eur", "spend"),
}
_ROW_RECORD = r"(?i)(doc|input|inputs|vars|data|row|example|sample|meta|metadata)\."
_SEPARATOR = r"[\s_.|:/-]+"
# What stands where a model's name would, and is none: is_correct, gold_answer, acc_norm, total_cost.
_NO_MODEL = (
    r"(?i)(is|has|was|needs|gold|true|correct|reference|expected|ground|target|norm|stderr|mean|avg|average|total|max|"
    rf"min|best|any|all|both|either|neither|none|oracle|majority|overall|final|num|n|doc|http)({_SEPARATOR}.*)?"
)
_FAMILIES = {
    *("gpt", "claude", "haiku", "sonnet", "opus", "gemini", "gemma", "llama", "mistral", "mixtral", "qwen", "deepseek"),
    *(
        "phi",
        "grok",
        "bert",
        "roberta",
        "distilbert",
        "resnet",
        "vit",
        "mobilenet",
        "efficientnet",
        "whisper",
        "xgboost",
    ),
}
# These name a model only with no other word beside them: small_model does, and small_talk does not.
_ROLES = {
    *("tiny", "mini", "nano", "small", "medium", "base", "large", "big", "huge", "cheap", "dear", "expensive", "weak"),
    *("strong", "fast", "slow", "local", "cloud", "student", "teacher", "model", "llm", "predictor", "classifier"),
    *("expert", "human", "annotator", "rater", "observer", "doctor", "reader", "junior", "senior", "cnn", "flash"),
}
_ID_WORDS = {"id", "qid", "uid", "uuid", "idx", "index", "key", "hash", "no", "nr", "number"}
_INPUT_WORDS = {"question", "prompt", "query", "item", "problem", "doc", "sample", "example", "case", "image", "row"}
_ROW_WORDS = {"task", "instance", "input", "text", "unit", "object", "file", "filename", "url", "trace", "request"}
_OWNER_WORDS = {"patient", "user", "customer", "session", "conversation", "thread", "speaker", "author", "document"}
_TIME_WORDS = {*PERIOD_WORDS, *TIME_WORDS}
_OTHER_TIMES = {"birth", "dob", "born", "due", "expiry", "expires", "signup", "joined", "release", "published"}


@dataclass(frozen=True)
class Claim:
    """What a name such as small_correct says: that the column plays `role` for `model`."""

    column: str
    model: str
    role: str
    word: str
    # Whether the name has other words than the model and the role, as judge_correct has in a long table.
    is_qualified: bool = False

    @property
    def rank(self) -> tuple[bool, int]:
        """Among several claims to one role, the lowest rank is preferred."""
        words = _ROLE_WORDS[self.role]
        return self.is_qualified, words.index(self.word) if self.word in words else len(words)

    @property
    def is_plain(self) -> bool:
        """Whether the word speaks of a model's work and of nothing else, as "score" does not."""
        return self.role in ("prediction", "scores") or self.word in _SURE_GRADES


def claims(columns: Sequence[str]) -> Iterator[Claim]:
    """Every reading of every name, the surest words first."""
    for role, words in _ROLE_WORDS.items():
        for word in words:
            pattern = re.compile(f"(?i)(.+?){_SEPARATOR}{word}|{word}{_SEPARATOR}(.+)")
            for column in columns:
                match = pattern.fullmatch(column.strip())
                if match and may_be_model(model := match[1] or match[2]) and model.lower() not in _ROLE_WORDS["price"]:
                    yield Claim(column, model, role, word)


def parse_line_column(column: str) -> Claim | None:
    """Return the role that the name of a long table's `column` suggests for the line's model, if any.

    The role's word ends the name, as in response_cost. A grade's word may also start a part of it, as in acc_norm,
    pass@1 and scores.match.value.
    """
    phrases = [" ".join(words_of(part)) for part in column.split(".")]
    for role, words in _ROLE_WORDS.items():
        for word in words:
            if re.fullmatch(f"(.+ )?{word}", phrases[-1]):
                return Claim(column, "", role, word, not re.fullmatch(word, " ".join(phrases)))
    for word in _ROLE_WORDS["correct"]:
        is_record = phrases[0] == f"{word}s" and phrases[-1] == "value"
        if (is_record or re.fullmatch(f"{word} .+", phrases[-1])) and "stderr" not in phrases[-1]:
            return Claim(column, "", "correct", word, is_qualified=True)
    return None


def rank_model_columns(columns: Iterable[str]) -> list[str]:
    """Return the `columns` whose names suggest the model column of a long table, the likeliest first."""
    ranks = {}
    for column in columns:
        words = words_of(column)
        suffix = words.pop() if words and words[-1] in _MODEL_SUFFIXES else ""
        if words and words[-1] in _MODEL_WORDS and not is_grader_name(column):
            ranks[column] = (len(words), _MODEL_WORDS.index(words[-1]), _MODEL_SUFFIXES.index(suffix))
    return sorted(ranks, key=ranks.__getitem__)


def is_person_name(column: str) -> bool:
    return not set(_PERSON_WORDS).isdisjoint(words_of(column))


def is_grader_name(column: str) -> bool:
    """Return whether `column` is named after whatever grades the answers, as judge_cost is."""
    return not _GRADER_WORDS.isdisjoint(words_of(column))


def may_measure_other_property(claim: Claim) -> bool:
    """Return whether the name of a grade's `claim` may refer to a property such as toxicity, and not to correctness."""
    if claim.model:
        return not _INVERTING_WORDS.isdisjoint(words_of(claim.model)[-1:])
    neutral_words = _RECORD_WORDS | _GRADE_QUALIFIERS | _GRADER_WORDS | set(_ROLE_WORDS["correct"])
    return any(word not in neutral_words and not word.isdecimal() for word in words_of(claim.column))


def is_retry_name(column: str) -> bool:
    return not _RETRY_WORDS.isdisjoint(words_of(column))


def is_telemetry_name(column: str) -> bool:
    """Return whether `column` is named like a measurement of the call, such as latency_ms or cache_hit."""
    return not (_TELEMETRY_WORDS | USAGE).isdisjoint(words_of(column))


def is_outcome_name(column: str) -> bool:
    """Return whether `column` is named like something that a call produces."""
    has_outcome_word = not {*AFTER_THE_FACT, "resps", "reason", "reasoning"}.isdisjoint(words_of(column))
    return has_outcome_word or is_telemetry_name(column) or parse_line_column(column) is not None


def is_row_key_name(column: str) -> bool:
    return sounds_like_id(column) or not _ROW_WORDS.isdisjoint(words_of(column)[-1:])


def is_owner_name(column: str) -> bool:
    """Return whether `column` is named like the owner of many rows, as user_id is."""
    return not _OWNER_WORDS.isdisjoint(words_of(column))


def is_bare_result(column: str) -> bool:
    """Whether the name says how a model did without saying which model, as "correct" and "acc" do."""
    words = _ROLE_WORDS["correct"] + _ROLE_WORDS["prediction"] + _ROLE_WORDS["loss"]
    return any(re.fullmatch(word, column.strip(), re.IGNORECASE) for word in words)


def may_be_model(name: str) -> bool:
    words = set(words_of(name))
    return not re.fullmatch(_NO_MODEL, name.strip()) and not (words and words <= _RECORD_WORDS)


def sounds_like_model(name: str) -> bool:
    """Whether it names a known family, a size such as 7b, a maker as in org/name, or a role such as expert."""
    words = {word for part in words_of(name) for word in re.findall(r"[^\W\d]{2,}", part)}
    numbered = re.search(r"(?i)\db\b|\w/\w|^[om]\d+\b", name)
    return bool(words & _FAMILIES or numbered or (words and words <= _ROLES))


def first_named(columns: Iterable[str], names: Sequence[str]) -> str | None:
    """The column that bears the surest of `names`, by itself or within a record of the row, as doc.label does."""
    columns = list(columns)
    nested = [column for column in columns if re.match(_ROW_RECORD, column)]
    plain = {" ".join(words_of(column.partition(".")[2])): column for column in nested}
    plain |= {" ".join(words_of(column)): column for column in columns}
    return next((plain[name] for name in names if name in plain), None)


def sounds_like_id(name: str) -> bool:
    """As question_id does, and also question where its values are whole numbers."""
    words = words_of(name)
    return bool(words) and words[-1] in _ID_WORDS | _INPUT_WORDS | _OWNER_WORDS


def sounds_like_group(name: str) -> bool:
    """As question_id, patient and a bare id do. category_id may name a kind of input, which a router should see."""
    words = [word for word in words_of(name) if word not in _ID_WORDS]
    return not words or words[-1] in _INPUT_WORDS | _OWNER_WORDS | {"q", "task", "instance", "record", "group"}


def only_identifies(name: str) -> bool:
    return bool(_ID_WORDS & set(words_of(name)[-1:]))


def sounds_like_logging_time(name: str) -> bool:
    words = set(words_of(name))
    return bool(words & _TIME_WORDS) and not words & _OTHER_TIMES
