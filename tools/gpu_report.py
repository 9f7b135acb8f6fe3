"""Test and time mmdicattn on a GPU, and write one Markdown file about it."""

import os
import platform
import signal
import subprocess
import sys
import time
from argparse import ArgumentParser
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import indent
from typing import NamedTuple

import torch

from mmdicattn.io.writer import Writer
from mmdicattn.runtime.errors import exit_on_mistake

ROOT = Path(__file__).resolve().parents[1]
GRACE_SECONDS = 5
LOG_LINES = 3000


class Part(NamedTuple):
    """One Python process, which may write Markdown to the file $SECTION."""

    title: str
    seconds: float
    arguments: Sequence[str]
    needs_cuda: bool = False


def parts(has_cuda: bool) -> list[Part]:
    """List the slowest last, as they also get the time that others left."""
    check = 'tools/gpu_checks.py'
    # With -vv, the closing summary has each failure's whole message.
    pytest = ['-m', 'pytest', '-vv', '-rfEs', '--color=no', '--tb=short']
    pytest += ['--show-capture=no', '--disable-warnings']
    if has_cuda:
        pytest.append('--gpu')
    # Compiling kernels takes most of their time, so they run in parallel.
    other_tests = [*pytest, '--ignore=tests/gpu', '--numprocesses=4']
    every = [
        Part('Machine', 25, [check, 'machine']),
        Part('Layer, torch', 45, [check, 'layer-torch']),
        Part('Layer, Triton', 40, [check, 'layer-triton'], needs_cuda=True),
        Part('Errors against float64', 35, [check, 'errors']),
        Part('ADE20K step, eager', 30, [check, 'step-eager']),
        Part('Training tests', 55, [*pytest, 'tests/gpu']),
        Part('ADE20K step, compiled', 155, [check, 'step-compiled']),
        Part('Other GPU tests', 80, other_tests, needs_cuda=True),
    ]
    return [part for part in every if has_cuda or not part.needs_cuda]


def write_report(
    writer: Writer, path: Path, parts: Sequence[Part], slack: float
) -> bool:
    """Rewrite the file after each part, and return whether all succeeded."""
    outcomes, sections = ['not run'] * len(parts), list[str]()
    deadline = time.monotonic()
    for index, part in enumerate(parts):
        print(f'{part.title}: ', end='', flush=True)
        start, deadline = time.monotonic(), deadline + slack * part.seconds
        outcomes[index], text = run(part, deadline - start)
        outcome = f'{outcomes[index]}, after {time.monotonic() - start:.0f} s'
        print(outcome)
        sections.append(f'## {part.title}\n\n{text}\n\nOutcome: {outcome}.')
        summary = '\n'.join(
            f'- {part.title}: {outcome}'
            for part, outcome in zip(parts, outcomes, strict=True)
        )
        # The first part describes the machine, so it precedes the summary.
        blocks = sections[0], '## Summary', summary, *sections[1:]
        text = '\n\n'.join(['# GPU report', *blocks]) + '\n'
        with writer.file(path) as partial:
            partial.write_text(text, 'utf-8')
    return set(outcomes) == {'ok'}


def run(part: Part, seconds: float) -> tuple[str, str]:
    """Return the part's outcome, and its section as far as it got."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        section, log = Path(folder, 'section.md'), Path(folder, 'log')
        section.touch()
        with log.open('wb') as output:
            process = subprocess.Popen(
                [sys.executable, '-u', '-X', 'faulthandler', *part.arguments],
                cwd=ROOT,
                env={**os.environ, 'SECTION': str(section)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        outcome = wait(process, seconds)
        text = section.read_text('utf-8', 'replace')
        if outcome != 'ok' or not text:
            lines = log.read_text('utf-8', 'replace').splitlines()[-LOG_LINES:]
            # Markdown shows an indented block verbatim, whatever it holds.
            tail = indent('\n'.join(lines) or '(none)', '    ')
            text += f'Its output:\n\n{tail}'
    return outcome, text.rstrip()


def wait(process: subprocess.Popen, seconds: float) -> str:
    """Wait for a process, and then kill its process group."""
    try:
        code = process.wait(seconds)
    except subprocess.TimeoutExpired:
        # On an interrupt Python says where it was, and pytest what has failed.
        process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)
        return '**out of time**'
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    if code < 0:
        return f'**crashed** ({signal.strsignal(-code)})'
    return f'**failed** (exit code {code})' if code else 'ok'


@exit_on_mistake()
def main() -> None:
    has_cuda = torch.cuda.is_available()
    parser = ArgumentParser(description=__doc__)
    add = parser.add_argument
    add('--out', type=Path, help='(gpu-report.md)')
    add('--overwrite', action='store_true', help='replace any file there')
    add(
        '--slack',
        type=float,
        default=1 if has_cuda else 4,
        help='multiply the time limits by this (1 on a GPU, 4 on a CPU)',
    )
    args = parser.parse_args()
    if not 0 < args.slack < float('inf'):
        parser.error(f'--slack must be above 0, got {args.slack}.')
    # The report of another machine or card is kept.
    machine = platform.node(), os.environ.get('CUDA_VISIBLE_DEVICES'), has_cuda
    writer = Writer('gpu_report.py', [], machine, args.overwrite)
    out = args.out or writer.default_file(Path('gpu-report.md'))
    writer.claim(out)
    succeeded = write_report(writer, out, parts(has_cuda), args.slack)
    print(f'Written to {out}')
    sys.exit(0 if succeeded else 1)


if __name__ == '__main__':
    main()
