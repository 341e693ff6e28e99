"""VCF and BCF. Hard calls are parsed once into the decode cache; `vcf_dosages` reads dosages in place."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import batched, compress, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gwasbma.errors import InputError, import_extra
from gwasbma.execution.blocks import map_blocks
from gwasbma.execution.checkpoints import open_sink
from gwasbma.genotypes.alleles import split_sites
from gwasbma.genotypes.calls import Calls
from gwasbma.genotypes.cohort import Cohort, parse_chromosome_set
from gwasbma.genotypes.decode_cache import (
    CacheFile,
    DecodedCalls,
    UndecodedSource,
    concatenate_decoded,
    create_cache_file,
    get_cache_directory,
    is_metadata_only,
    report_uncertain_calls,
)
from gwasbma.genotypes.dosage_fields import VCF_FIELDS, CallFields
from gwasbma.genotypes.file_token import FileToken
from gwasbma.genotypes.formats.bgzf import BGZF_END, is_bgzf
from gwasbma.genotypes.formats.vcf_dosages import open_unstaged
from gwasbma.genotypes.formats.vcf_index import Region, plan_regions
from gwasbma.genotypes.formats.vcf_text import SITE_COLUMNS, ParsedPart, parse_range, split_byte_ranges
from gwasbma.genotypes.requests import ReadOptions
from gwasbma.genotypes.variants import Variants, collect_variants
from gwasbma.io.parsing import limits
from gwasbma.io.parsing.text import stream_lines

log = logging.getLogger(__name__)

_BATCH_CALLS = 1 << 20
_BATCH_RECORDS = 1 << 12
_END_BYTES = 64
# A diploid GT after a field without subfields. Any other ending may be the prefix of a longer call.
_COMPLETE_CALL = re.compile(rb"\t[^\t:]+\t[\d.][/|][\d.]$")
_FIRST_FORMAT = re.compile(rb"(?m)^[^#\n](?:[^\t\n]*+\t){8}([^\t\n]*)")
_UNSUPPORTED_ENCODING = re.compile(rb"\xef\xbb\xbf|\xff\xfe|\xfe\xff|##[^\r\n]*\r#")


def read_vcf(path: str, options: ReadOptions) -> Cohort:
    """Read a plain, gzipped or bgzipped VCF, or a BCF."""
    if not Path(path).is_file():
        raise InputError(f"{path} does not exist. Check the path.")
    token = FileToken.from_path(path)
    with token.guard_reads():
        _check_bgzf_end(path)
        attrs, first_keys = _inspect_header(path)
        with closing(_open_vcf(path)) as vcf:
            try:
                sample_ids = np.array(vcf.samples, object)
            except UnicodeDecodeError:
                raise InputError(
                    f"{path}: an ID in the #CHROM line is not UTF-8. Save it as UTF-8."
                ) from None
            header_contigs = [line["ID"] for line in vcf.header_iter() if line["HeaderType"] == "CONTIG"]
            declared = {line["ID"] for line in vcf.header_iter() if line["HeaderType"] == "FORMAT"}
            if path.lower().endswith(".bcf"):
                first_keys = {key for record in islice(_iter_records(vcf, path), 1) for key in record.FORMAT}
        if not len(sample_ids):
            raise InputError(f"{path} lists sites but no samples. Give a VCF with genotypes.")
        _check_last_call(path)  # before parsing, as a truncated call can crash htslib
        n_samples, splits = len(sample_ids), options.split_alleles
        open_records = partial(open_unstaged, token, path, n_samples, header_contigs, options)
        if opened := open_records(first_keys):
            variants, calls = opened
        elif is_metadata_only.get():
            with closing(_open_vcf(path, samples=[])) as vcf:
                batches = batched(_iter_records(vcf, path), _BATCH_RECORDS, strict=False)
                variants = _collect_sites(map(_build_site_batch, batches), splits)
            calls = Calls.from_source(UndecodedSource(n_samples), len(variants))
        else:
            # A header often declares fields that no record has, so parsing the calls looks out for them.
            keys = sorted(declared.intersection(VCF_FIELDS) - first_keys) * (not options.hard_calls)
            parts = _parse_all(token, path, n_samples, header_contigs, splits, keys)
            if any(part.has_keys for part in parts) and (opened := open_records({*keys, *first_keys})):
                _delete_cache_files(parts)
            variants, calls = opened or _collect_parts(parts, path, splits)
        if not len(variants) and not options.sites:
            raise InputError(f"{path} has a header but no variants. Check that it was copied completely.")
    return Cohort(variants, {"sample_id": sample_ids}, calls, [path], attrs=attrs)


def read_alleles(path: str, mask: np.ndarray, n_samples: int) -> np.ndarray:
    """Return `call_genotype` with all alleles, for the records in `mask`."""
    calls = np.full((mask.sum(), n_samples, 2), -1, np.int16)
    with closing(_open_vcf(path)) as vcf:
        for record, row in zip(compress(_iter_records(vcf, path), mask), calls, strict=True):
            if "GT" in record.FORMAT:
                row[:] = record.genotype.array()[:, :-1]  # the last column is the phase
                _mask_unreliable_calls(record, row)
    return calls


def _collect_sites(tables: Iterable[pa.Table | pa.RecordBatch], splits: bool) -> Variants:
    return collect_variants(split_sites(pa.table(table))[0] if splits else table for table in tables)


def _collect_parts(parts: Sequence[ParsedPart], path: str, splits: bool) -> tuple[Variants, Calls]:
    variants = _collect_sites((part.sites for part in parts), splits)
    decoded, n_from_dosages, n_without_calls = zip(
        *((part.calls, part.n_from_dosages, part.n_without_calls) for part in parts), strict=True
    )
    calls = concatenate_decoded(decoded)
    if count := sum(n_without_calls):
        if count == len(variants):
            raise InputError(f"{path}: no record has GT, DS, GP or HDS. Call genotypes first.")
        log.warning(f"{path}: {count:,} records have no GT, DS, GP or HDS, so their calls are missing.")
    if count := sum(n_from_dosages):
        report_uncertain_calls(path, sum(part.uncertain_count for part in decoded), count * calls.n_samples)
    return variants, calls


def _parse_all(
    token: FileToken,
    path: str,
    n_samples: int,
    header_contigs: Sequence[str],
    splits: bool,
    keys: Sequence[str],
) -> Sequence[ParsedPart]:
    """Decode the file with the fastest parser that supports it. The results may be on disk."""
    directory = get_cache_directory()

    def parse_parts(function: Callable[..., Any], parts: Sequence[tuple[Any, ...]]) -> Sequence[Any]:
        sink = open_sink("vcf", path, function.__name__, parts, splits, keys)
        return map_blocks(
            function,
            [(token, *part, splits, keys, directory) for part in parts],
            sink,
            label=f"Reading {path}",
        )

    if not path.lower().endswith(".bcf"):
        parts = parse_parts(
            parse_range, [(start, stop, n_samples) for start, stop in split_byte_ranges(path)]
        )
        header_counts = [part.n_headers for part in parts if part]
        if sum(header_counts) > 1:
            raise InputError(
                f"{path} has a # line among its records. Join VCFs with bcftools concat, not cat."
            )
        if len(header_counts) == len(parts):
            return parts
        _delete_cache_files(parts)
    plan = plan_regions(path, header_contigs)
    if plan and len(plan.parts) > 1:
        parts = parse_parts(_parse_with_htslib, [(regions,) for regions in plan.parts])
        if sum(len(part.sites) for part in parts) == plan.n_records:
            return parts
        log.info(f"{path}: its index does not account for its records, so it is read from the start.")
        _delete_cache_files(parts)
    return parse_parts(_parse_with_htslib, [(None,)])


def _delete_cache_files(parts: Iterable[ParsedPart | None]) -> None:
    for part in filter(None, parts):
        Path(part.calls.file.path).unlink()


def _parse_with_htslib(
    token: FileToken, regions: Sequence[Region] | None, splits: bool, keys: Sequence[str], directory: str
) -> ParsedPart:
    """Decode the records of `regions`, or of the entire file, with htslib."""
    from gwasbma.kernels.packed import pack_alleles

    path, sites, uncertain_count, n_from_dosages, n_without_calls = token.path, [], 0, 0, 0
    has_keys = False
    row_count, threads = 0, None if regions else 2  # a second thread can still decompress
    with (
        token.guard_reads(),
        closing(_open_vcf(path, threads=threads)) as vcf,
        create_cache_file(directory) as file,
    ):
        n_samples = len(vcf.samples)
        size = min(_BATCH_RECORDS, max(1, _BATCH_CALLS // n_samples))
        for records in batched(
            _iter_region_records(vcf, regions) if regions else _iter_records(vcf, path), size, strict=False
        ):
            alt_counts = [max(1, len(record.ALT) * splits) for record in records]
            rows = iter(alleles := np.empty((sum(alt_counts), n_samples, 2), np.int8))
            for record, alt_count in zip(records, alt_counts, strict=True):
                n_without_calls += alt_count * {"GT", *VCF_FIELDS}.isdisjoint(record.FORMAT)
                has_keys |= any(key in record.FORMAT for key in keys)
                for number in range(1, alt_count + 1):
                    if (count := _read_calls(record, number, alt_count, next(rows), path)) is not None:
                        uncertain_count, n_from_dosages = uncertain_count + count, n_from_dosages + 1
            file.write(pack_alleles(alleles).data)
            row_count += len(alleles)
            sites.append(_build_site_batch(records))
    table = pa.Table.from_batches(sites, SITE_COLUMNS).combine_chunks()
    calls = DecodedCalls(CacheFile(file.name, n_samples), row_count, uncertain_count)
    return ParsedPart(table, calls, n_from_dosages, n_without_calls=n_without_calls, has_keys=has_keys)


def _read_calls(record: Any, number: int, alt_count: int, row: np.ndarray, path: str) -> int | None:
    """Fill `row` with the calls of ALT allele `number`. From dosages, count those left missing."""
    from gwasbma.kernels.dosages import round_and_count
    from gwasbma.kernels.packed import unpack_alleles
    from gwasbma.kernels.vcf import copy_alleles

    fields, uncertain_count = record.FORMAT, None
    if has_calls := "GT" in fields:
        encoded = record.format("GT", int)  # three times faster than `record.genotype`
        if encoded.shape[1] > 2:
            raise InputError(
                f"{path}, at {record.CHROM}:{record.POS}: a call has {encoded.shape[1]} alleles; "
                "only ploidy 1 and 2 are supported."
            )
        has_calls = copy_alleles(encoded, row, number, alt_count)
    else:
        row[:] = -1
    if not has_calls and len(record.ALT) == alt_count and not set(fields).isdisjoint(VCF_FIELDS):
        values = CallFields(None, *(_read_values(record, name, path) for name in VCF_FIELDS))
        if values.is_phred():
            if "GT" not in fields and "DS" not in fields:
                raise InputError(
                    f"{path}, at {record.CHROM}:{record.POS}: GP is Phred-scaled, and there is no GT. "
                    "Call genotypes first."
                )
            values = values._replace(probabilities=np.zeros((1, len(row), 3)))
        values = values.select_allele(number, alt_count + 1) if alt_count > 1 else values
        if any(each is not None for each in values):
            codings = values.compute_codings(lambda _: f"{path}: variant at {record.CHROM}:{record.POS}")
            packed, uncertain_count = round_and_count(codings)
            row[:] = unpack_alleles(packed, len(row))[0]
    _mask_unreliable_calls(record, row)
    return uncertain_count


def _mask_unreliable_calls(record: Any, row: np.ndarray) -> None:
    """Set the calls in `row` to missing if FT failed, or if they are reference calls without reads."""
    fields = record.FORMAT
    if "FT" in fields:
        row[~np.isin(record.format("FT"), ["PASS", ".", ""])] = -1
    if "DP" in fields and "DS" not in fields:  # an imputed call needs no reads
        depths = record.format("DP").reshape(len(row), -1)[:, 0]  # text, if the header does not declare it
        row[(depths == ("0" if depths.dtype.kind == "U" else 0)) & (row <= 0).all(axis=1)] = -1


def _read_values(record: Any, field: str, path: str) -> np.ndarray | None:
    """Return a field of `CallFields`."""
    if field not in record.FORMAT:
        return None
    values = record.format(field)
    if values is None or values.dtype.kind not in "fi":
        raise InputError(f"{path}: the header does not declare {field} as Type=Float. Add its ##FORMAT line.")
    return (np.where(values < -100, np.nan, values) if values.dtype.kind == "i" else values)[None]


def _build_site_batch(records: Sequence[Any]) -> pa.RecordBatch:
    rows = [
        (site.CHROM, site.start + 1, site.ID or ".", site.REF, ",".join(site.ALT), site.FILTER or ".")
        for site in records
    ]
    return pa.RecordBatch.from_arrays(list(zip(*rows, strict=True)), schema=SITE_COLUMNS)


def _iter_region_records(vcf: Any, regions: Iterable[Region]) -> Iterator[Any]:
    """Yield the records of `regions`. An error ends this early, which the caller detects by their count."""
    try:
        for region in regions:
            name = f"{{{region.contig}}}" if ":" in region.contig else region.contig
            for record in vcf(f"{name}:{max(1, region.first)}-{region.stop - 1}"):
                if region.first <= record.start + 1 < region.stop:  # a deletion may start before the region
                    yield record
    except Exception:  # cyvcf2 raises nothing narrower
        return


def _iter_records(vcf: Any, path: str) -> Iterator[Any]:
    count, record = 0, None
    try:
        for line in vcf:
            # cyvcf2 may pass on a blank or very short line without alleles, and its REF would then crash.
            if line.end != line.start:
                count, record = count + 1, line
                yield record
            elif line.CHROM:
                raise ValueError("neither a record nor a blank line")
    except Exception:  # cyvcf2 raises nothing narrower
        location = f", after {record.CHROM}:{record.POS}," if record else ""
        raise InputError(
            f"{path}: record {count + 1:,}{location} is blank, malformed or cut short. Each needs a "
            "tab-separated column for every sample and no stray spaces; check that the file is complete."
        ) from None


def _open_vcf(path: str, **options: Any) -> Any:
    cyvcf2 = import_extra("cyvcf2", extra="vcf", purpose=f"Reading {path}")
    cyvcf2.cyvcf2.set_htslib_log_level(0)  # htslib would log each contig that the header lacks
    if not Path(path).is_file():
        raise InputError(f"{path} does not exist here. Check the path, and that every worker can read it.")
    try:
        return cyvcf2.VCF(path, **options)
    except Exception:  # cyvcf2 raises nothing narrower
        raise InputError(
            f"{path} has no valid VCF header. It must start with ##fileformat=VCF, and its #CHROM line must "
            "be tab-separated and name each sample once."
        ) from None


def _inspect_header(path: str) -> tuple[dict[str, int], set[str]]:
    """Check the header's size and encoding, which htslib does not.

    Return its Dataset attributes, and the FORMAT keys of the first record of a text VCF.
    """
    size, block = 0, b""
    attrs: dict[str, int] = {}
    for block in stream_lines(path):
        if not size and _UNSUPPORTED_ENCODING.match(block):
            raise InputError(
                f"{path} was saved with a byte-order mark, as UTF-16 or with old Mac line ends, which VCF "
                "does not allow. Save it as plain UTF-8 with Unix line ends."
            )
        size += len(block)
        limits.check_limit(path, size, limits.BYTES, "bytes in its header", "Check that it is a VCF.")
        attrs |= parse_chromosome_set(block.partition(b"\n#CHROM")[0].decode("latin-1"))
        if not block.startswith(b"#", block.rfind(b"\n", 0, -1) + 1):
            break
    record = _FIRST_FORMAT.search(block)
    return attrs, set(record[1].decode("latin-1").split(":") if record else ())


def _check_bgzf_end(path: str) -> None:
    """Reject a bgzip file that is truncated between two blocks, which would read as a shorter file."""
    start, end = _read_file_ends(path)
    if is_bgzf(start) and not end.endswith(BGZF_END):
        raise InputError(f"{path} is truncated: it lacks bgzip's closing block. Copy it again.")


def _check_last_call(path: str) -> None:
    """Reject a plain VCF without a final newline, unless the last call is provably complete."""
    start, end = _read_file_ends(path)
    if start.startswith(b"#") and not end.endswith((b"\n", b"\r")) and not _COMPLETE_CALL.search(end):
        last_call = end.rpartition(b"\t")[2].decode(errors="replace")
        raise InputError(
            f"{path} ends at {last_call!r} without a newline, so it may be truncated inside its last line. "
            "Copy it again or, if it is complete, append a newline."
        )


def _read_file_ends(path: str) -> tuple[bytes, bytes]:
    with open(path, "rb") as file:
        start = file.read(_END_BYTES)
        file.seek(max(0, Path(path).stat().st_size - _END_BYTES))
        return start, file.read()
