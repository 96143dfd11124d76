"""The figures in a node's report, made fit to store: one that is not would fail every commit."""

from msgspec import structs

from hpcnode.protocol import node as wire

_MOST_SECONDS = 1e12
_MOST_BYTES = 1 << 62
_MOST_CODE = 1 << 31


def _is_sound(result: wire.Result) -> bool:
    """Every comparison with NaN is false."""
    return (
        -_MOST_SECONDS < result.started < _MOST_SECONDS
        and -_MOST_SECONDS < result.ended < _MOST_SECONDS
        and 0.0 <= result.cpu_seconds < _MOST_SECONDS
        and 0 <= result.peak_memory < _MOST_BYTES
        and (not result.exit_code or -_MOST_CODE < result.exit_code < _MOST_CODE)
        and (not result.signal or 0 < result.signal < _MOST_CODE)
    )


def drop_absurd(report: wire.Report) -> bool:
    """Whether any were dropped. Such a result keeps its cause, its message and its output."""
    has_clock = -_MOST_SECONDS < report.now < _MOST_SECONDS
    if has_clock and all(map(_is_sound, report.results)):
        return False
    now = report.now = report.now if has_clock else 0.0
    report.results = [
        result
        if has_clock and _is_sound(result)
        else structs.replace(
            result,
            exit_code=result.exit_code if abs(result.exit_code or 0) < _MOST_CODE else None,
            started=now,
            ended=now,
            cpu_seconds=0.0,
            peak_memory=0,
            signal=None,
        )
        for result in report.results
    ]
    return True
