"""Writers of the formats that pandas cannot write."""

import datetime

import pandas as pd
import xlwt


def write_xls(frame, path, percent=()):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Sheet1")
    for j, (name, cells) in enumerate(frame.items()):
        sheet.write(0, j, name)
        for i, cell in enumerate(cells.tolist(), 1):
            if pd.isna(cell):
                continue
            style = {pd.Timestamp: "yyyy-mm-dd", datetime.time: "hh:mm:ss", pd.Timedelta: "[h]:mm:ss"}.get(type(cell))
            value = cell / pd.Timedelta(days=1) if isinstance(cell, pd.Timedelta) else cell
            sheet.write(i, j, value, xlwt.easyxf(num_format_str=style or ("0.0%" if name in percent else "General")))
    book.save(str(path))


def write_arff(frame, path):
    kinds = {"f": "numeric", "M": 'date "yyyy-MM-dd"'}
    lines = ["% Made up", "@RELATION rows"]
    lines += [f"@attribute '{name}' {kinds.get(cells.dtype.kind, 'string')}" for name, cells in frame.items()]
    rows = frame.astype(object).itertuples(index=False)
    lines += ["@data", *(",".join("?" if pd.isna(cell) else f"'{cell}'" for cell in row) for row in rows)]
    path.write_text("\n".join(lines), encoding="utf-8")
