"""Excel workbooks."""

import io

import pyarrow as pa
import pyarrow.csv

from sweeper.errors import BadInput, first_line


def convert_sheet_to_csv(content: bytes, name: str) -> tuple[str, list[str]]:
    """Return the first visible sheet of the workbook `content` as CSV text, and all sheets' names, its own first.

    `name` is the file's, for the error message.
    """
    import fastexcel

    try:
        workbook = fastexcel.read_excel(content)
        for sheet_name in workbook.sheet_names:
            sheet = workbook.load_sheet(sheet_name, header_row=None, dtypes="string")
            if sheet.visible == "visible":
                break
        else:
            raise BadInput(f"{name}: has no visible sheet. Unhide the sheet that holds the table.")
        cells = sheet.to_arrow()
    except fastexcel.FastExcelError as error:
        raise BadInput(f"{name}: not a readable .xlsx workbook ({first_line(error)}).") from None
    buffer = io.BytesIO()
    pa.csv.write_csv(cells, buffer, pa.csv.WriteOptions(include_header=False))
    return buffer.getvalue().decode(), list(dict.fromkeys([sheet_name, *workbook.sheet_names]))
