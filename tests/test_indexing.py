"""An index out of range raises IndexError, or is rejected inside its variable's own density."""

import models
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from checks import assert_posterior, sample
from pytensor.compile.builders import OpFromGraph

import pymc_mh_teach as mh

LOG_WEIGHTS = np.log([0.2, 0.3, 0.5])
TABLE = pt.as_tensor(LOG_WEIGHTS)


def create_custom_integer(lower, upper):
    def compute_logp(k):
        return pt.switch((k >= lower) & (k <= upper), 0.0, -np.inf)

    return pm.CustomDist("k", logp=compute_logp, dtype="int64", initval=1)


def index_in_scan(k, table=TABLE):
    found = pytensor.scan(lambda i: 1.0 * table[i], sequences=k[None], return_updates=False)
    return found[0]


def index_in_op_from_graph(k):
    table, index = pt.vector(), pt.lscalar()
    return OpFromGraph([table, index], [table[index]])(TABLE, k)


def index_in_batch(k):
    lookup = pt.vectorize(lambda row, index: row[index].inc(1.0)[index], "(n),()->()")
    return lookup(pt.stack([TABLE, TABLE]), pt.stack([k, k])).mean()


LOOKUPS = {
    "plain": lambda k: TABLE[k],
    "scan": index_in_scan,
    "op_from_graph": index_in_op_from_graph,
    "batch": index_in_batch,
    "black_box": models.PythonOp(lambda k: LOG_WEIGHTS[k]),
}
UNSAFE_LOOKUPS = {
    "constant_beside_sampled": lambda k: pt.outer(TABLE, TABLE)[k % 3, pm.Data("j", np.int64(7))],
    "mask_length": lambda k: TABLE[pt.arange(k + 2) >= 0],
    "scan_length": lambda k: pytensor.scan(
        pt.add, TABLE, pt.zeros(()), n_steps=k + 1, return_updates=False
    )[-1],
}


def assert_weights(values, log_weights):
    idata = sample(mh.MetropolisHastings(), chains=1, draws=4000)
    assert set(np.unique(idata.posterior["k"])) == set(values)
    assert_posterior(idata, {"k": models.compute_moments(np.array(values), log_weights)})


@pytest.mark.parametrize("name", LOOKUPS | UNSAFE_LOOKUPS)
def test_raises_if_prior_allows_index_out_of_range(name):
    with pm.Model():
        pm.Potential("likelihood", (LOOKUPS | UNSAFE_LOOKUPS)[name](create_custom_integer(1, 3)))
        with pytest.raises(IndexError):
            sample(mh.MetropolisHastings(), 200)


@pytest.mark.parametrize("name", ["plain", "scan", "black_box"])
def test_negative_index_wraps_and_excluded_values_are_not_looked_up(name):
    with pm.Model():
        pm.Potential("likelihood", LOOKUPS[name](create_custom_integer(-1, 2)))
        assert_weights([-1, 0, 1, 2], LOG_WEIGHTS[[-1, 0, 1, 2]])


@pytest.mark.parametrize("name", ["plain", "scan", "op_from_graph"])
def test_table_defines_support_of_own_density(name):
    with pm.Model():
        pm.CustomDist("k", logp=LOOKUPS[name], dtype="int64")
        assert_weights([0, 1, 2], LOG_WEIGHTS)


def test_integer_table_in_scan_defines_support_of_own_density():
    with pm.Model():
        pm.CustomDist("k", logp=lambda k: index_in_scan(k, pt.arange(3)), dtype="int64")
        assert_weights([0, 1, 2], np.arange(3))


def test_negative_index_wraps_in_own_density_that_checks_its_support():
    with pm.Model():
        pm.CustomDist("k", logp=lambda k: pt.switch(abs(k) <= 1, TABLE[k], -np.inf), dtype="int64")
        assert_weights([-1, 0, 1], LOG_WEIGHTS[[-1, 0, 1]])
