"""The learner for numbers: an ensemble on the prior rows, whose intervals the bound rows then scale."""

from dataclasses import replace
from functools import partial

from pbgnet.certify.theorems import holdout_claim
from pbgnet.claims.certificate import Certificate
from pbgnet.claims.predictors import NETWORK
from pbgnet.errors import InputError
from pbgnet.fitting.candidates import prior_row_count
from pbgnet.fitting.preparation import Preparer
from pbgnet.fitting.run import Learned, Run
from pbgnet.learners.regression import TrainRegressors
from pbgnet.learners.rows import Deployable
from pbgnet.predictors.encoding import PLAIN
from pbgnet.predictors.layers import Encode
from pbgnet.predictors.predictor import Predictor


def learn_numbers(run: Run) -> Learned:
    s, sample = run.settings, run.sample
    set_aside = sample.rows_in(run.seed, prior_row_count(s, sample.unit_count, table=True))
    if set_aside == 0:
        raise InputError("There is 1 sample, which leaves none to learn from. Give more rows.")
    cells = Preparer(sample, run.seed, s.device, merge_twins=False).read(s, set_aside)
    prior, through = cells.split(run.seed, set_aside, s.device)
    ensemble, head, tolerance = TrainRegressors(run.seed, s.device, s.quick).fit(prior, s.coverage)

    layers = ensemble, Encode("deployed.encoder", arrays=PLAIN.arrays()), head
    predictor, data = Predictor(layers, set_aside, tolerance=float(s.tolerance or tolerance)), through(PLAIN, "")
    theorem = partial(holdout_claim, NETWORK, delta=s.delta, priors=run.searched)
    run = replace(run, goals=run.goals.for_numbers_like(prior.labels))
    predictor, (claims, _) = run.certify_best([Deployable(predictor, data, theorem)])
    return Learned(data, predictor, Certificate(claims, NETWORK, baseline_risk=1.0))
