"""Logs in the shapes that evaluation tools write, in which "small" is 60 % right and "large" 90 %."""

import json

import numpy as np
import pandas as pd

ROW_COUNT = 60
ACCURACIES = {"small": 0.6, "large": 0.9}
PRICES = {"small": 0.001, "large": 0.01}
CLASSES = ("refund", "delivery", "account")


def make_question(row_index):
    return f"Where did parcel {row_index * 37 % 101} go after depot {row_index}?"


def is_correct(model, row_index):
    """Return a grade that has the model's accuracy exactly, and is unrelated to the row's class."""
    ranks = np.random.default_rng(list(ACCURACIES).index(model)).permutation(ROW_COUNT)
    return bool(ranks[row_index] < ACCURACIES[model] * ROW_COUNT)


def get_label(row_index):
    return CLASSES[row_index % 3]


def make_answer(model, row_index):
    return get_label(row_index + (not is_correct(model, row_index)))


def iterate_calls():
    """Yield the model, the row's index and the grade of every call."""
    for row_index in range(ROW_COUNT):
        for model in ACCURACIES:
            yield model, row_index, is_correct(model, row_index)


def make_long_table():
    return pd.DataFrame(
        {"id": row_index, "question": make_question(row_index), "model": model, "correct": grade}
        for model, row_index, grade in iterate_calls()
    )


def rename_models(template):
    """Return `ACCURACIES` with each model's name put into `template`."""
    return {template.format(name): accuracy for name, accuracy in ACCURACIES.items()}


def write_records(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return path


def write_lm_eval(directory):
    for model in ACCURACIES:
        records = [
            {
                "doc_id": index,
                "doc": {"question": make_question(index), "answer": f"It went on and on.\n#### {index}"},
                "target": f"It went on and on.\n#### {index}",
                "arguments": {
                    "gen_args_0": {
                        "arg_0": f"Question: {make_question(index)}\nAnswer:",
                        "arg_1": {"until": ["Question:"], "do_sample": False, "temperature": 0.0},
                    }
                },
                "resps": [[f"The {model} answer is {index + (not is_correct(model, index))}"]],
                "filtered_resps": [str(index + (not is_correct(model, index))) if is_flexible else "[invalid]"],
                "filter": "flexible-extract" if is_flexible else "strict-match",
                "metrics": ["exact_match"],
                "doc_hash": f"d{index:063x}",
                "prompt_hash": f"a{index:063x}",
                "target_hash": f"b{index:063x}",
                "exact_match": float(is_flexible and is_correct(model, index)),
            }
            for is_flexible in (False, True)
            for index in range(ROW_COUNT)
        ]
        model_directory = directory / "out" / f"acme__{model}"
        date = f"2027-03-04T10-{list(ACCURACIES).index(model):02}-07.123456"
        write_records(model_directory / f"samples_gsm8k_{date}.jsonl", records)
        summary = {"results": {"gsm8k": {"exact_match,flexible-extract": ACCURACIES[model]}}, "model_name": model}
        (model_directory / f"results_{date}.json").write_text(json.dumps(summary, indent=2))
    return directory / "out"


def write_promptfoo(directory):
    records = []
    for model, index, grade in iterate_calls():
        usage = {"total": 30 + index, "prompt": 20 + index, "completion": 10, "cached": 0, "numRequests": 1}
        components = [
            {"pass": True, "score": 1, "reason": "Assertion passed", "assertion": {"type": "is-json"}},
            {"pass": grade, "score": int(grade), "reason": "Compared", "assertion": {"type": "contains", "value": "a"}},
        ]
        score = 1 if grade else 0.5
        records.append(
            {
                "id": f"result-{len(records)}",
                "promptIdx": list(ACCURACIES).index(model),
                "testIdx": index,
                "testCase": {"vars": {"question": make_question(index)}, "assert": [{"type": "is-json"}]},
                "promptId": "5f0c",
                "provider": {"id": f"openai:chat:{model}", "label": model},
                "prompt": {"raw": f"Reply to: {make_question(index)}", "label": "Reply to: {{question}}"},
                "vars": {"question": make_question(index)},
                "response": {"output": f"I think that it is {make_answer(model, index)}", "tokenUsage": usage},
                "failureReason": 0 if grade else 1,
                "success": grade,
                "score": score,
                "latencyMs": 300 + len(records),
                "gradingResult": {"pass": grade, "score": score, "reason": "Done", "componentResults": components},
                "namedScores": {},
                "cost": PRICES[model],
                "metadata": {},
            }
            | ({} if grade else {"error": "Expected output to contain a"})
        )
    return write_records(directory / "results.jsonl", records)


def write_inspect(directory):
    records = [
        {
            "sample_id": f"s{model}{epoch}x{index}",
            "eval_id": f"eval-{model}",
            "log": f"logs/{model}.eval",
            "model": f"openai/{model}",
            "model_base_url": None,
            "model_args": "{}",
            "id": str(index + 1),
            "epoch": epoch,
            "input": f"user:\n{make_question(index)}",
            "target": get_label(index),
            "score_match": "C" if is_correct(model, (index + epoch) % ROW_COUNT) else "I",
            "model_usage": json.dumps({f"openai/{model}": {"total_tokens": 40 + index}}),
            "total_tokens": 40 + index + epoch,
            "total_time": 1.5 + epoch + index / 7,
            "message_count": 2,
            "error": "",
            "limit": None,
            "retries": 0,
        }
        for epoch in (1, 2)
        for model, index, _ in iterate_calls()
    ]
    pd.DataFrame(records).to_parquet(directory / "samples.parquet")
    return directory / "samples.parquet"


def write_litellm(directory, has_grades=True):
    records = []
    for model, index, grade in iterate_calls():
        has_failed = not grade and index % 4 == 0
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": f"At stop {index}"}}
        records.append(
            {
                "id": f"chatcmpl-{len(records)}",
                "trace_id": f"trace-{index}",
                "call_type": "acompletion",
                "cache_hit": None,
                "stream": False,
                "status": "failure" if has_failed else "success",
                "custom_llm_provider": "openai",
                "saved_cache_cost": 0.0,
                "startTime": 1_800_000_000.5 + len(records),
                "endTime": 1_800_000_001.5 + len(records),
                "model": f"openai/{model}-2027",
                "model_group": model,
                "model_id": f"deployment-{model}",
                "metadata": {"user_api_key_alias": "team", "requester_metadata": {}},
                "response_cost": 0.0 if has_failed else PRICES[model],
                "prompt_tokens": 20 + index,
                "completion_tokens": 0 if has_failed else 5 + len(model),
                "messages": [{"role": "user", "content": make_question(index)}],
                "response": {} if has_failed else {"model": f"{model}-2027", "choices": [choice]},
                "error_str": "litellm.Timeout" if has_failed else None,
            }
            | ({"correct": None if has_failed else grade} if has_grades else {})
        )
    return write_records(directory / "calls.jsonl", records)


def write_openai_batch(directory):
    for model in ACCURACIES:
        records = [
            {
                "id": f"batch_req_{model}{index}",
                "custom_id": f"request-{index}",
                "response": {
                    "status_code": 200,
                    "request_id": f"req_{model}{index}",
                    "body": {
                        "id": f"chatcmpl-{model}{index}",
                        "object": "chat.completion",
                        "created": 1_800_000_000 + index,
                        "model": f"{model}-2027",
                        "choices": [
                            {
                                "index": 0,
                                "message": {"role": "assistant", "content": make_answer(model, index)},
                                "logprobs": None,
                                "finish_reason": "stop",
                            }
                        ],
                        "usage": {"prompt_tokens": 20 + index, "completion_tokens": 2, "total_tokens": 22 + index},
                    },
                },
                "error": None,
            }
            for index in reversed(range(ROW_COUNT))
            if is_correct(model, index) or index % 4  # The others failed.
        ]
        write_records(directory / "batches" / f"{model}.jsonl", records)
    labels = [
        {"custom_id": f"request-{index}", "question": make_question(index), "label": get_label(index)}
        for index in range(ROW_COUNT)
    ]
    write_records(directory / "batches" / "gold.jsonl", labels)
    return directory / "batches"


def make_crowd_table(worker_count=3, answers_per_task=2, task_count=300):
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "task": f"t{index}",
            "worker": f"w{worker + 1}",
            "answer": get_label(index + (random.random() < 0.3 - 0.1 * (worker % 3))),
            "gold": get_label(index),
            "text": make_question(index),
        }
        for index in range(task_count)
        for worker in random.choice(worker_count, answers_per_task, replace=False)
    )


def compute_worker_accuracies(crowd):
    return (crowd.answer == crowd.gold).groupby(crowd.worker).mean().to_dict()


def write_crowd(directory):
    make_crowd_table().to_csv(directory / "crowd.csv", index=False)
    return directory / "crowd.csv"
