"""Dosage tiles through selections of `Calls`, and from sgkit's variables."""

import numpy as np
import pytest
import xarray as xr

from gwasbma.errors import InputError
from gwasbma.genotypes.blocks import Genotypes, get_dosage_field
from gwasbma.genotypes.calls import Calls, InMemory, InMemoryDosages, RoundedCalls
from gwasbma.kernels.packed import pack_dosages, unpack_dosages

PROBABILITIES = np.random.default_rng(0).dirichlet([0.3] * 3, (9, 11)).astype(np.float32)
PROBABILITIES[2, 3] = np.nan
CODINGS = np.stack([PROBABILITIES[..., 1:].sum(axis=2), PROBABILITIES[..., 2]], axis=1)
DOSAGES = CODINGS.sum(axis=1)
DIMS = ("variants", "samples", "genotypes")


def select_calls(ds, variants, **options):
    return Genotypes(ds, **options).select_variants(np.array(variants)).compute()


def test_selections_apply_to_dosages_and_to_hard_calls_beside_them():
    counts = np.random.default_rng(1).integers(-1, 3, (4, 11))
    dosages = InMemoryDosages(CODINGS, np.arange(9) == 5, "GP")
    parts = (
        Calls.from_source(RoundedCalls(dosages, 11), 9, dosages),
        Calls.from_source(InMemory(pack_dosages(counts), 11), 4),
    )
    hard = np.where(counts[:, None] < 0, np.nan, np.stack([counts > 0, counts > 1], axis=1))
    variants, samples = np.array([12, 5, 2, 2, 9, 0]), np.array([10, 3, 3, 0, 7])
    calls = Calls(parts[0].segments + parts[1].segments, 11).take_variants(variants).select_samples(samples)
    np.testing.assert_array_equal(calls.read_dosages(), np.vstack([CODINGS, hard])[variants][..., samples])
    assert calls.get_additive_only_mask().tolist() == (variants == 5).tolist()
    assert (calls.dosage_field, calls.drop_dosages().dosage_field) == ("GP", "")


@pytest.mark.parametrize("chunks", [None, {"variants": 4, "samples": 5}])
def test_sgkit_variables_give_codings_and_rounded_calls(chunks):
    ds = xr.Dataset({"call_genotype_probability": (DIMS, PROBABILITIES), "call_dosage": (DIMS[:2], DOSAGES)})
    ds, rows = ds.chunk(chunks) if chunks else ds, [1, 2, 5, 8]
    for names in (["call_genotype_probability"], ["call_dosage"], list(ds)):
        calls = select_calls(ds[names], rows, dosages=True)
        np.testing.assert_allclose(calls.read_dosages().sum(axis=1), DOSAGES[rows], atol=1e-6)
        assert calls.get_additive_only_mask().tolist() == [names == ["call_dosage"]] * 4
    np.testing.assert_allclose(calls.read_dosages(), CODINGS[rows], atol=1e-6)
    expected = np.where(abs(DOSAGES - DOSAGES.round()) <= 0.1, DOSAGES.round(), -1)
    expected[(expected == 1) & (PROBABILITIES[..., 1] < 0.1)] = -1  # either homozygote, as for a haploid 0.5
    np.testing.assert_array_equal(unpack_dosages(select_calls(ds, rows).read_packed(), 11), expected[rows])


def test_integer_dosages_are_hard_calls():
    for values in (DOSAGES.round(), np.nan_to_num(DOSAGES, nan=-2).astype(np.int8)):
        assert get_dosage_field(xr.Dataset({"call_dosage": (DIMS[:2], values)})) == ""


def test_dosage_out_of_range_names_the_variant():
    ds = xr.Dataset({"call_dosage": (DIMS[:2], DOSAGES + 2 * (np.arange(9) == 6)[:, None])})
    with pytest.raises(InputError, match="call_dosage, at variant 7, has a probability outside"):
        select_calls(ds, [6], dosages=True)
