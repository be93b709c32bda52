"""An alarm for a certified claim that no longer holds."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pbgnet import notices
from pbgnet.certify.alarm import Stream, log_evidence, stream_of
from pbgnet.certify.counting import Evaluation
from pbgnet.certify.coverage import with_coverage
from pbgnet.checking.new_rows import NewRows, model_in, read_new_rows
from pbgnet.claims.certificate import Certificate
from pbgnet.claims.claim import Claim
from pbgnet.claims.design import InRuns
from pbgnet.claims.ledger import ROUND_DOWN, check_delta
from pbgnet.claims.metrics import BALANCED_ERROR
from pbgnet.claims.monitoring import Monitoring, Share, Watch
from pbgnet.claims.plan import TABLES, Question
from pbgnet.errors import InputError
from pbgnet.estimators.persistence import load
from pbgnet.guards.batches import refuse_repeated_batch, refuse_sorted, row_digests
from pbgnet.model.model import Model
from pbgnet.tables.names import listing
from pbgnet.tables.units import ROW_ORDER

# The tables of classes and subgroups get this share of δ, and the few claims that a summary leads with get the rest.
_FOR_TABLES = 0.2
_POINTS, _WINDOWS, _SHORTEST_WINDOW = 400, 20, 50
_CLEAR_Z = 3.5  # standard errors, by which a class's share has changed


def monitor(
    model: Any,
    X: Any,
    y: Any = None,
    groups: Any = None,
    delta: float | None = None,
    *,
    weights: Any = None,
    max_weight: float | None = None,
    independent: bool = False,
    batches: Sequence[tuple[str, int]] = (),
) -> Monitoring:
    """Watch every claim of a certificate. Call it as often as you like, with all the rows so far.

    Args:
        model: A fitted pbgnet model, a certificate of outputs or grades, or the path of either.
        X: All the labelled rows since deployment, in the order in which they arrived; or for a certificate, the
            outputs or grades on them, as `check` takes those.
        groups: For a model whose claims are about groups. Add a group only once all its rows are in.
        delta: The chance of ever raising a false alarm. By default it is the certificate's.
        weights: Each row's sampling weight, or the name of its column. They need a `max_weight` that never changes.
        independent: Your word that the rows are in order and none is given twice.
        batches: The name and the number of rows of each batch, for messages and the page.

    The result's `alarm` is the position of the row that raised it, or None.
    """
    source = load(model) if isinstance(model, str | os.PathLike) else model
    if (own := model_in(source)) is None or (c := own.shown_certificate) is None:
        raise InputError("monitor watches a certificate's claims. Give a fitted pbgnet model, or a saved certificate.")
    if groups is not None and not own.fit.needs_groups:
        raise InputError("This certificate is about single rows, so leave out the groups, or certify with them.")
    delta, time = check_delta(c.delta if delta is None else delta), ROW_ORDER if own.fit.clock else None
    with notices.keeping() as warnings:
        new = read_new_rows(source, X, y, groups, time, weights, max_weight)
    if new.weights is not None:
        new = _with_fixed_limit(new, max_weight or c.basis.max_weight)
    if not independent:
        _guard(new, batches)
    rows, rule = replace(_evaluation(own, new), prevalence=c.basis.prevalence), new.rule
    claims = _shares(c, delta)
    outcomes = with_coverage(rows.outcomes(rule, with_scores=any(k.metric.reads_scores for k in claims)), rule, rows)
    watches, unwatched = [], []
    for claim, share in claims.items():
        if (stream := stream_of(claim.question, rows, outcomes)) is None:
            unwatched.append(claim)
        else:
            watches.append(_watch(claim, share, stream, new.positions))
    if c.basis.prevalence or any(claim.metric is BALANCED_ERROR for claim in claims):
        with notices.keeping() as more:
            _warn_of_absent_classes(new)
        warnings += more
    if not watches:
        raise InputError("None of this certificate's claims can be watched with groups, times or weights. Use check.")
    name, mix = os.path.basename(model) if source is not model else new.name, _class_mix(own, c, new)
    return Monitoring(
        tuple(watches), len(new.true), delta, mix, tuple(warnings), name, tuple(batches), tuple(unwatched)
    )


def _warn_of_absent_classes(new: NewRows) -> None:
    latest = new.true[len(new.true) // 2 :]
    if len(absent := np.delete(new.classes, latest)):
        notices.warn(
            f"The latest {len(latest):,} rows lack the class(es) {listing(absent)}. A claim that weighs the classes "
            "gets no evidence until each has come again, so it can raise no alarm until then."
        )


def _with_fixed_limit(new: NewRows, largest: float | None) -> NewRows:
    """The largest weight so far would change from one look to the next."""
    if largest is None or (new.max_weight or 0) > largest:
        raise InputError("Give the largest weight that any row will ever have: --max-weight (max_weight=).")
    return new._replace(max_weight=largest)


def _guard(new: NewRows, batches: Sequence[tuple[str, int]]) -> None:
    """The usual tests for dependent rows would take a real change for dependence."""
    said, values = new.outputs.said, new.outputs.values
    refuse_repeated_batch(row_digests(new.true, said, values), () if new.unlabelled else batches)
    if new.units.codes is None:
        columns = {"labels": new.true * 1.0, "predictions": np.zeros(0) if said is None else said * 1.0}
        if values.shape[1]:
            columns["outputs"] = (
                values[:, -1] - values[:, 0] if values.shape[1] > 1 and len(new.classes) else values[:, 0]
            )
        refuse_sorted(columns)


def _evaluation(model: Model, new: NewRows) -> Evaluation:
    """A near-tie counts against a claim when it is made, and here as the row that it was."""
    rows = new.evaluation(model.fit.breakdowns)
    rows = replace(rows, outputs=rows.outputs._replace(rounding_error=None, unsure=None))
    if model.fit.clock is None:
        return rows
    # Runs are as long as the certificate's, so that a later look does not cut the earlier rows anew.
    size = math.ceil(model.fit.run_length * model.fit.rows / (model.fit.groups or 1))
    whole = np.arange(len(new.true) // size * size)
    if len(whole) == 0:
        raise InputError(f"This certificate counts {size:,} consecutive rows as one test. Give at least so many.")
    return Evaluation(rows.outputs.take(whole), rows.truth.take(whole), InRuns(whole // size))


def _shares(c: Certificate, delta: float) -> dict[Claim, float]:
    """The tightest claim on each risk of the deployed predictor, with its share of δ."""
    own = [claim for claim in (*c.promises, *c.claims) if claim.predictor == c.rule]
    by_risk: dict[Question, list[Claim]] = {}
    for claim in (claim for claim in own if 0 < claim.metric.scaled(claim.bound) < 1):
        by_risk.setdefault(claim.question, []).append(claim)
    if not by_risk:
        raise InputError("This certificate's bounds allow any rate of errors, so there is nothing to watch.")
    leading = {
        min(k, key=lambda claim: claim.bound): any(each.section not in TABLES for each in k) for k in by_risk.values()
    }
    count = sum(leading.values())
    parts = {
        claim: (1 - _FOR_TABLES) / count if leads else _FOR_TABLES / (len(leading) - count)
        for claim, leads in leading.items()
    }
    return {claim: delta * part / sum(parts.values()) * ROUND_DOWN for claim, part in parts.items()}


def _watch(claim: Claim, delta: float, stream: Stream, given: np.ndarray) -> Watch:
    """`given` is each row's position among those that the user gave."""
    evidence, n = log_evidence(stream, claim.metric.scaled(claim.bound)), len(stream.losses)
    first = np.flatnonzero(evidence >= -math.log(delta))[:1]
    shown = np.unique(np.append(np.linspace(0, n - 1, min(n, _POINTS)).astype(int), first))
    window = max(_SHORTEST_WINDOW, n // _WINDOWS)
    lost, mass = (np.append(0, np.cumsum(each)) for each in (stream.losses * stream.weights, stream.weights))
    starts = (shown + 1 - window).clip(0)
    rates = (lost[shown + 1] - lost[starts]) / (mass[shown + 1] - mass[starts]).clip(1e-300)
    alarm, rows = int(given[stream.positions[first[0]]]) if len(first) else None, given[stream.positions[shown]]
    return Watch(claim, delta, alarm, min(window, n), rows, claim.metric.unscaled(rates), evidence[shown])


def _class_mix(model: Model, c: Certificate, new: NewRows) -> tuple[Share, ...]:
    """A class has changed if all the new rows, or their latest quarter, plainly differ from the certificate's rows."""
    if not (assumed := model.class_mix):
        return ()
    before, weights = (
        np.array([share for _, share in assumed]),
        np.ones(len(new.true)) if new.weights is None else new.weights,
    )
    earlier = 1e12 if c.basis.prevalence else model.fit.groups or model.fit.rows
    found, changed = [], np.zeros(len(before), bool)
    for part in (slice(None), slice(len(weights) * 3 // 4, None)):
        w, codes = weights[part], new.units.codes
        now = np.bincount(new.true[part], w, len(before)) / (w.sum() or 1)
        n = max(1.0, w.sum() ** 2 / (w @ w or 1)) if codes is None else len(np.unique(codes[part]))
        pooled = (before * earlier + now * n) / (earlier + n)
        # The last term keeps a rare class's single row from counting as a change.
        changed |= np.abs(now - before) > _CLEAR_Z * np.sqrt(pooled * (1 - pooled) * (1 / n + 1 / earlier)) + 2 / n
        found.append(now)
    return tuple(
        Share(label, share, float(found[0][k]), float(found[1][k]), bool(changed[k]))
        for k, (label, share) in enumerate(assumed)
    )
