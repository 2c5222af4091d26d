"""What a sheet says about its cells, which openpyxl leaves out when it streams the values."""

import dataclasses
import re
import xml.etree.ElementTree as ElementTree
import zipfile
from pathlib import Path
from typing import Any

from slem_jax._core.notices import listing, notify

_RECALCULATE = re.compile(rb'fullCalcOnLoad="(1|true)"')  # set by programs that cannot calculate


@dataclasses.dataclass
class Layout:
    """A sheet from its header down. Rows and columns count from 1.

    Attributes:
        rows, gaps, last: How many rows hold something, how many between do not, and the last one.
        merged: The ranges of merged cells, such as "A2:A9".
        totals: For each totals row, the range of its table.
        uncalculated: The columns whose formulas seem never to have been calculated.
    """

    last: int
    rows: int = 0
    gaps: int = 0
    merged: list[str] = dataclasses.field(default_factory=list)
    totals: dict[int, Any] = dataclasses.field(default_factory=dict)
    uncalculated: set[int] = dataclasses.field(default_factory=set)

    def without_totals(self, line: int, row: list) -> list:
        """A row, less any cells that are a table's totals."""
        if (table := self.totals.get(line)) is None:
            return row
        row = ["" if table.min_col <= c <= table.max_col else v for c, v in enumerate(row, 1)]
        return row if any(value != "" for value in row) else []

    def report(self, names: list[str], source: str) -> None:
        """Say what was made of these."""
        if self.merged:
            notify(
                f"{source}: of the merged cells {listing(self.merged)}, only the first in each "
                "range has the value, and the others count as blank; unmerge and fill them"
            )
        if self.totals:
            notify(f"{source}: leaving out the totals in row {listing([*map(str, self.totals)])}")
        if zeros := [repr(n) for column, n in enumerate(names, 1) if column in self.uncalculated]:
            notify(
                f"{source}: every formula in {listing(zeros)} is saved as 0, and seems never to "
                "have been calculated; recalculate it in a spreadsheet program and save it again"
            )


def read_layout(path: Path, sheet: Any, header: int) -> Layout:
    """One pass over a sheet's XML. A formula that has no saved result is refused."""
    from openpyxl.utils import coordinate_to_tuple, get_column_letter
    from openpyxl.worksheet.cell_range import CellRange

    with zipfile.ZipFile(path) as archive:
        layout = Layout(header, totals=_totals(archive, sheet._worksheet_path))
        line, calculated = 0, set[int]()
        for _, node in ElementTree.iterparse(archive.open(sheet._worksheet_path)):
            if node.tag.endswith("}mergeCell") and CellRange(node.get("ref")).max_row >= header:
                layout.merged.append(node.get("ref", ""))
            if not node.tag.endswith("}row"):
                continue
            line, formula = int(float(node.get("r", line + 1))), node.tag.removesuffix("row") + "f"
            if line > header and any(len(cell) or cell.get("t", "n") != "n" for cell in node):
                layout.gaps += line - layout.last - 1
                layout.rows, layout.last = layout.rows + 1, line
            for column, cell in enumerate(node, 1):
                if line < header or line in layout.totals or cell.find(formula) is None:
                    continue
                column = coordinate_to_tuple(cell.get("r"))[1] if cell.get("r") else column
                if not (saved := cell.findtext("{*}v")) and cell.get("t", "n") == "n":
                    raise ValueError(
                        f"{path}, cell {get_column_letter(column)}{line}: a formula with no saved "
                        "result; open the workbook in a spreadsheet program and save it again"
                    )
                (layout.uncalculated if saved == "0" else calculated).add(column)
            node.clear()
        books = (archive.read(name) for name in archive.namelist() if name.endswith("workbook.xml"))
        doubtful = any(map(_RECALCULATE.search, books))
    layout.uncalculated = layout.uncalculated - calculated if doubtful else set()
    return layout


def _totals(archive: zipfile.ZipFile, sheet: str) -> dict[int, Any]:
    from openpyxl.packaging.relationship import get_dependents, get_rels_path
    from openpyxl.worksheet.cell_range import CellRange

    if (links := get_rels_path(sheet)) not in archive.namelist():
        return {}
    parts = (link.target for link in get_dependents(archive, links) if link.Type.endswith("/table"))
    tables = (ElementTree.fromstring(archive.read(part)) for part in parts)
    spans = (CellRange(t.get("ref")) for t in tables if int(t.get("totalsRowCount", 0)))
    return {span.max_row: span for span in spans}
