"""The tables.

A change here needs a revision in `migrations/versions`; a test checks that the two agree. Rows refer to each
other by `number`, which rises with time. Only `id` is ever shown to callers.
"""

from kerneljudge_api.db.schema.board_tables import (
    board_changes,
    disqualified_code,
    entries,
    problem_texts,
    problem_versions,
    problems,
    rescore_items,
    rescores,
    rulings,
    shown,
)
from kerneljudge_api.db.schema.columns import (
    HELD,
    NO_RESCORE,
    OUTCOME_COLUMNS,
    UNFINISHED_STATUSES,
    WAITING,
    metadata,
)
from kerneljudge_api.db.schema.service_tables import actions, hardware, keys, sign_ins, state
from kerneljudge_api.db.schema.submission_tables import (
    BatchStage,
    batch_items,
    batches,
    evaluations,
    request_texts,
    requests,
    submissions,
    tags,
    texts,
)

__all__ = [
    "HELD",
    "NO_RESCORE",
    "OUTCOME_COLUMNS",
    "UNFINISHED_STATUSES",
    "WAITING",
    "BatchStage",
    "actions",
    "batch_items",
    "batches",
    "board_changes",
    "disqualified_code",
    "entries",
    "evaluations",
    "hardware",
    "keys",
    "metadata",
    "problem_texts",
    "problem_versions",
    "problems",
    "request_texts",
    "requests",
    "rescore_items",
    "rescores",
    "rulings",
    "shown",
    "sign_ins",
    "state",
    "submissions",
    "tags",
    "texts",
]
