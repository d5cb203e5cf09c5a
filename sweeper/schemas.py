"""The on-disk name of every stored record and of each of its fields. `sweeper.plain` applies these schemas.

A stored name or key never changes. The Python names may:

- To rename a class, give its schema the new `class_name`.
- To rename a field, map its key to the new name in `renamed_fields`.
- To add a field, append its key, give it a default that keeps the old behaviour, and raise the file's format number.

A class whose fields differ from its schema raises `TypeError` when it is first read or written.
"""

from collections.abc import Mapping


class Schema:
    """The on-disk form of one dataclass or named tuple.

    Args:
        stored_name: The record's name in files and digests.
        keys: Its keys, separated by spaces. A named tuple is stored as a list in this order.
        class_name: The name of the Python class, if it is not `stored_name`.
        renamed_fields: The Python name of each field that is not named as its key, by key.
    """

    def __init__(
        self, stored_name: str, keys: str, class_name: str = "", renamed_fields: Mapping[str, str] | None = None
    ) -> None:
        self.stored_name = stored_name
        self.class_name = class_name or stored_name
        self.field_names_by_key = {key: key for key in keys.split()} | dict(renamed_fields or {})


_MANIFEST_SCHEMAS = [
    Schema(
        "Manifest",
        "id space table fingerprint prices ladder error_price trials reading low_price_shares best_expert shortlist "
        "yardstick wave_ends began_in_format reader_version format",
    ),
    Schema("Yardstick", "has_accuracy has_error_cost unit worst weight weights max_gap"),
]

_TRIAL_SCHEMAS = [
    Schema("Trial", "number step draws config state rungs test paper_losses times"),
    # Its keys are also MLflow params and columns of trials.parquet.
    Schema(
        "TrialConfig",
        "router hidden batch_size epochs max_calls answer seed setting surrogate gce_alpha lr weight_decay experts "
        "experts_named error_price predictor",
    ),
    Schema("ModelConfig", "name beta error_weight"),
    Schema("Measure", "loss accuracy cost ratio ratios"),
    Schema("PaperLosses", "validation test"),
]

_FINDINGS_SCHEMAS = [
    Schema(
        "Findings",
        "name table notes caveats split_sizes folds goal goal_missed is_goal_refuted is_split_by_time chosen_family "
        "families models frontier pick verdict worth effects replicates effort prospects subgroups yardstick "
        "has_workloads best_is_unknown mlflow sentences",
    ),
    # The keys of these three are also in summary.json.
    Schema("Overview", "rows units models features"),
    Schema("ModelOverview", "accuracy answered price error_cost"),
    Schema("Part", "share trial model offset combines"),
    Schema("SplitSizes", "train validation test"),
    Schema("FamilyResult", "name title phrase rule aiq curve accuracy"),
    Schema("CurvePoint", "cost merit"),
    Schema(
        "PointResult",
        "family budget trial config model offset parts validation test shares classes is_estimate_refuted",
    ),
    Schema("Share", "share accuracy"),
    Schema("ClassResult", "name rows recall precision"),
    Schema(
        "Verdict",
        "best_model accuracy cost best_accuracy best_cost accuracy_difference cost_difference leads nearest_models "
        "elsewhere error_cost best_error_cost error_cost_difference is_gap_bounded overtaking_model uncertain_models "
        "unmeasured_models",
    ),
    Schema("Estimate", "value margin"),
    Schema("GainElsewhere", "budget lead"),
    Schema("Effect", "name values spread noise"),
    Schema("ValueEffect", "value trials pruned aiq"),
    Schema("Replicate", "setting seeds accuracy ratio"),
    Schema("MeanAndDeviation", "mean deviation"),
    Schema("Effort", "counts planned pruned_by_epoch epochs_trained epochs_asked dots"),
    Schema("TrialDot", "number state cost merit"),
    Schema("Prospect", "key value gain"),
    Schema("SubgroupResult", "column value rows accuracy loss deferred"),
    Schema("Logged", "tracking_uri experiment_id run_id trials points"),
    Schema("Sentences", "text advice"),
]

_POLICY_KEYS = "usable reads_predictor max_calls combines shortlist offset surcharges jitter"
_POLICY_SCHEMAS = [
    Schema("SingleModel", _POLICY_KEYS),
    Schema("Spread", f"{_POLICY_KEYS} merits"),
    Schema("ConfidenceThreshold", _POLICY_KEYS),
    Schema("NetworkPolicy", f"{_POLICY_KEYS} name"),
    Schema("CorrectnessEstimate", f"{_POLICY_KEYS} name penalties loss_unit"),
    Schema("TrialRouter", f"{_POLICY_KEYS} trial kind"),
]

_FEATURE_SCHEMAS = [
    Schema("Number", "column decimal_comma"),
    Schema("NumberList", "column width"),
    Schema("Category", "column categories format_1", renamed_fields={"format_1": "is_verbatim"}),
    Schema("Text", "column format_1 has_ending", renamed_fields={"format_1": "is_verbatim"}),
    Schema("Chat", "column format_1 has_ending", renamed_fields={"format_1": "is_verbatim"}),
    Schema("Moment", "column span reader_version"),
    Schema("Image", "column reading"),
    Schema("Reading", "shape ranges background"),
    Schema(
        "OutputFeatures",
        "prediction scores confidence classes may_be_empty probabilities common quantiles decimal_comma are_amounts",
    ),
    Schema("Spelling", "keep_case flags spared codes numbers normalised ignores_period"),
    Schema("OpinionReader", "outputs spelling classes shown label_type"),
    Schema("LengthPrices", "intercepts character_rates max_length"),
]

_TENSOR_SCHEMAS = [
    # Each key names a tensor.
    Schema("Vocabulary", "buckets idf"),
    Schema("Ridge", "coefficients intercepts"),
    Schema("WideNumbers", "blocks mean scale kept"),
    Schema("Rehearsal", "merit relative_price combined_merit blind price keys routes without"),
    # Each key is a column of a tensor.
    Schema("Expected", "cost loss accuracy cost_se cost_skew loss_se gap_se"),
    Schema("HoldoutMetrics", "cost cost_margin loss loss_margin gap gap_margin"),
]

SCHEMAS = {
    schema.class_name: schema
    for schema in (
        *_MANIFEST_SCHEMAS,
        *_TRIAL_SCHEMAS,
        *_FINDINGS_SCHEMAS,
        *_POLICY_SCHEMAS,
        *_FEATURE_SCHEMAS,
        *_TENSOR_SCHEMAS,
    )
}

# The maps of router.json that no class mirrors.
ROUTER_KEYS = frozenset(
    {"format", "models", "family", "goal", "units", "yardstick", "shares", "best_is_unknown", "unavailable"}
    | {"assignment_loss", "is_split_by_time", "holdout", "length_prices", "weights", "encoder", "combiner", "policies"}
)
ENCODER_KEYS = frozenset({"features", "outputs", "spelling"})
COMBINER_KEYS = frozenset({"reader", "known_inputs", "asked"})
