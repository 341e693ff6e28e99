"""Writers and readers of small test studies, independent of the product's writers."""

import numpy as np
import sgkit

from gwasbma.execution.tasks import compute_tasks, create_task
from gwasbma.genotypes.blocks import split_blocks
from gwasbma.genotypes.calls import Calls


def draw_dosages(n_variants, n_samples, *, missing=0.02, low=0.05, seed=0):
    """Draw ALT counts (variants, samples), with -1 for missing."""
    rng = np.random.default_rng(seed)
    dosages = rng.binomial(2, rng.uniform(low, 1 - low, (n_variants, 1)), (n_variants, n_samples))
    return np.where(rng.random(dosages.shape) < missing, -1, dosages)


def write_bed(prefix, dosages, *, contigs="1", positions=None, ids=None, sex=0, phenotype=-9):
    n_variants, n_samples = dosages.shape
    codes = np.zeros((n_variants, -(-n_samples // 4) * 4), int)
    codes[:, :n_samples] = np.select([dosages == 0, dosages == 1, dosages == 2], [3, 2, 0], 1)
    packed = codes.reshape(n_variants, -1, 4) @ [1, 4, 16, 64]
    prefix.with_suffix(".bed").write_bytes(b"\x6c\x1b\x01" + packed.astype(np.uint8).tobytes())
    positions = 10_000 * np.arange(1, n_variants + 1) if positions is None else positions
    sites = zip(np.broadcast_to(contigs, n_variants), positions, strict=True)
    prefix.with_suffix(".bim").write_text("".join(f"{c}\trs{c}_{p}\t0\t{p}\tA\tG\n" for c, p in sites))
    ids = [f"p{number}" for number in range(n_samples)] if ids is None else ids
    samples = zip(ids, np.broadcast_to(sex, n_samples), np.broadcast_to(phenotype, n_samples), strict=True)
    prefix.with_suffix(".fam").write_text("".join(f"{i} {i} 0 0 {s} {y}\n" for i, s, y in samples))
    return prefix.with_suffix(".bed")


def build_dataset(dosages, *, contig="1", positions=None, **columns):
    """Build an in-memory Dataset with sgkit, with a `sample_` variable for each keyword."""
    n_variants, n_samples = dosages.shape
    calls = np.where(dosages[..., None] < 0, -1, np.stack([dosages > 1, dosages > 0], axis=-1))
    ds = sgkit.create_genotype_call_dataset(
        variant_contig_names=[contig],
        variant_contig=np.zeros(n_variants, np.int16),
        variant_position=10_000 * np.arange(1, n_variants + 1) if positions is None else positions,
        variant_allele=np.tile(np.array(["G", "A"], "S1"), (n_variants, 1)),
        sample_id=np.array([f"p{number}" for number in range(n_samples)]),
        call_genotype=calls.astype(np.int8),
    )
    return ds.assign({f"sample_{name}": ("samples", values) for name, values in columns.items()})


def read_dosages(ds):
    calls = ds["call_genotype"].values
    return np.where((calls < 0).any(axis=2), -1, calls.sum(axis=2))


def read_variants(ds, variants):
    """Return the packed calls at the increasing indices `variants`, as the product's tasks read them."""
    tasks = [create_task(Calls.read_packed, block.calls) for block in split_blocks(ds, variants)]
    return np.concatenate(compute_tasks(tasks, label="Reading variants"))
