"""All that comes before a measurement: the guards, the rows' survey, and the key of the noise."""

import json
import math
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import numpy as np
from torch import nn
from torch.utils import data

from pbgnet import __version__, notices
from pbgnet.certify.counting import Evaluation, Truth
from pbgnet.certify.decisions import Outputs, Predictions
from pbgnet.claims.basis import Basis
from pbgnet.claims.metrics import MISS
from pbgnet.claims.plan import Plan, make_plan
from pbgnet.claims.predictors import NETWORK
from pbgnet.custom.bound_rows import BoundRows, Survey
from pbgnet.custom.origin import check_origin
from pbgnet.custom.probes import PROBE_KEY, check_attributes, settle_call, try_call
from pbgnet.custom.record import check_frozen, conversion_of, posterior_digest
from pbgnet.custom.runner import Runner
from pbgnet.errors import InputError
from pbgnet.limits import MAX_CLASSES
from pbgnet.records import to_json
from pbgnet.storage.module_file import Call, KeptDraw, ModuleRun
from pbgnet.tables.keys import derive_key


@dataclass(frozen=True)
class Prepared:
    """A model and its bound rows, ready to be measured.

    Attributes:
        digest: Of the posterior and the prior.
    """

    runner: Runner
    rows: BoundRows
    survey: Survey
    classes: int
    digest: str
    seed: int

    def key(self, purpose: str) -> int:
        """Noise from the seed alone would be known beforehand, and a posterior could be placed against it."""
        call = json.dumps(to_json(self.runner.call), sort_keys=True)
        return derive_key(self.seed, f"{self.digest}/{self.survey.fingerprint}/{call}/{purpose}")

    def plan(self, delta: float) -> Plan:
        """A drawn module's claims are always these, so its file need not list them."""
        return make_plan(NETWORK, delta, range(self.classes), by_class=[MISS.name])

    def evaluation(self, found: Predictions) -> Evaluation:
        outputs = Outputs.of_classes(found.predicted, found.unsure)
        return Evaluation(outputs, Truth(self.survey.labels, range(self.classes)), self.rows.design)

    @property
    def baseline_risk(self) -> float:
        return self.rows.design.baseline_risk(self.survey.labels)

    def guarded(self, *, independent: bool) -> Basis:
        """Raise if the prior has seen the rows or they are not independent, and else say what was taken on trust."""
        pretrained_on = check_origin(self.runner, self.rows, self.survey)
        if not independent:
            self.rows.refuse_dependent(self.survey)
        return Basis(bool(independent), pretrained_on=pretrained_on)

    def run(self, warnings: list[str], draw: KeptDraw | None = None, confusion: Any = ()) -> ModuleRun:
        """The record that a file keeps beside the certificate."""
        conversion, kind = conversion_of(self.runner.model), type(self.runner.network)
        # A checkpoint may have brought other widths than the conversion had.
        widths = {name: math.exp(part.prior_log_std) for name, part in self.runner.parts.items()}
        return ModuleRun(
            release=__version__,
            date=datetime.now(UTC).date().isoformat(),
            module=kind.__qualname__,
            weights=self.runner.weight_count,
            coordinates=self.runner.coordinates,
            parameters=tuple(replace(each, prior_std=widths[each.name]) for each in conversion.parameters),
            output=conversion.output,
            projection_seed=conversion.seed,
            posterior=self.digest,
            call=self.runner.call,
            seed=self.seed,
            rows=self.rows.n,
            groups=None if self.rows.groups is None else self.rows.units,
            fingerprint=self.survey.fingerprint,
            class_counts=tuple(np.bincount(self.survey.labels, minlength=self.classes).tolist()),
            warnings=tuple(warnings),
            draw=draw,
            confusion=confusion,
        )


def prepare(
    model: nn.Module,
    loader: data.DataLoader,
    groups: Any,
    seed: int | None,
    device: Any,
    call: Call | Mapping[str, Any] | None,
    *,
    by_class: bool = False,
) -> Prepared:
    """`call` is a recorded one, or else the constants that the user gives."""
    digest = posterior_digest(model, check_frozen(model))
    rows, runner = BoundRows(loader, groups), Runner(model, device)
    if isinstance(call, Call):
        runner.load(PROBE_KEY)
        outputs = try_call(runner, call.arguments, rows.inputs, rows.n)
    else:
        outputs = settle_call(runner, rows.inputs, rows.n, call)
    if by_class and outputs > MAX_CLASSES:
        raise InputError(
            f"The model has {outputs:,} classes, and a table of claims at most {MAX_CLASSES:,}. Use certify."
        )
    if runner.call.reading == "either":
        notices.warn(
            "Every score lies between 0 and 1, but the model could give others, so it may be a logit or a probability. "
            "A row counts as right only if it is right as both. Say which it is, with make_gaussian(…, output=…)."
        )
    check_attributes(runner, rows.inputs, rows.n)
    seed = secrets.randbits(48) if seed is None else int(seed)
    return Prepared(runner, rows, rows.survey(outputs), max(2, outputs), digest, seed)
