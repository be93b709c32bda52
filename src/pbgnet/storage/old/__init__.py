"""What only the files of earlier releases need. It is all dealt with here, as a file is read."""

from dataclasses import replace
from typing import Any

from pbgnet.model.model import Model
from pbgnet.records import Arrays, parse
from pbgnet.storage.old import format1, format2, format3
from pbgnet.storage.old.legacy import with_legacy

__all__ = ["migrated", "with_legacy"]


def migrated(header: Any, tensors: Arrays, version: int) -> Model:
    """The model of a file of format 1, 2 or 3. It recomputes no bound, so `verify` still finds a false one."""
    if version == 1:
        header = format1.as_format2(header)
    samples: tuple[Any, ...] = ()
    if version <= 2:
        header, samples = format2.as_format3(header)
    model = parse(Model, format3.as_format4(header), "header", tensors)
    if version <= 2:
        model = format2.without_quoted_cells(model)
    plan, parameters = format3.plan_of(model), format3.parameters_of(model)
    return replace(model, plan=plan, parameters=parameters, legacy=replace(model.legacy, seen=samples))
