"""Rewrites the table in docs/algorithms.md from what each recipe's classes declare."""

import re
from pathlib import Path
from typing import Any

from rlx.jobs import catalog

PAGE = Path(__file__).parent.parent / "docs" / "algorithms.md"
COLUMNS = {
    "actions": "Actions",
    "masks": "Masks",
    "recurrent": "Recurrent",
    "shared_trunk": "Shared trunk",
    "demos": "`demos=`",
    "addons": "`addon=`",
}


def support_table(entries: list[dict[str, Any]]) -> str:
    def cell(value: Any) -> str:
        return (
            ", ".join(value) if isinstance(value, list) else "yes" if value is True else value or ""
        )

    rows = [["`algo=`", *COLUMNS.values()], ["---"] * (1 + len(COLUMNS))]
    rows += [[f"`{entry['name']}`", *(cell(entry[key]) for key in COLUMNS)] for entry in entries]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


if __name__ == "__main__":
    table = support_table(catalog.algos())
    PAGE.write_text(re.sub(r"\| `algo=` \| Actions.*\n(\|.*\n)*", table, PAGE.read_text()))
