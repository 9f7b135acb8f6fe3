"""If one part of the GPU report fails, crashes or hangs, the rest run."""

import os
from functools import partial
from runpy import run_path

from helpers import TOOLS

report = run_path(str(TOOLS / 'gpu_report.py'))
write_report = partial(report['write_report'], report['Writer']('report', []))
WRITE = "import os; open(os.environ['SECTION'], 'w').write('{}\\n\\n'); "


def part(title, code, seconds=60):
    return report['Part'](title, seconds, ['-S', '-c', code])


def test_failures_are_reported_with_their_causes(tmp_path):
    path = tmp_path / 'report.md'
    parts = [
        part(
            'Fails',
            WRITE.format('Half') + "raise SystemExit('```\\n<b>Why</b>')",
        ),
        part('Crashes', 'import os; os.kill(os.getpid(), 9)'),
        part('Reads', f'assert "Reads: not run" in open("{path}").read()'),
        part('Works', WRITE.format('A table') + "print('Noise')"),
    ]
    assert not write_report(path, parts, slack=1)
    text = path.read_text()
    assert '- Fails: **failed** (exit code 1)\n' in text
    assert 'Half\n\nIts output:\n\n    ```\n    <b>Why</b>' in text
    assert '- Crashes: **crashed** (Killed' in text
    assert '- Reads: ok\n- Works: ok\n' in text
    assert '## Works\n\nA table\n' in text and 'Noise' not in text
    assert write_report(path, parts[-1:], slack=1)


def test_a_hung_part_is_killed_with_its_children(tmp_path):
    # The pipe reads as closed only when no process holds it any longer.
    os.mkfifo(pipe := tmp_path / 'pipe')
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    hang = (
        f'import os, time; pipe = open("{pipe}", "w"); os.fork(); '
        'print("started", file=pipe, flush=True); time.sleep(60); '
        'print("survived", file=pipe, flush=True)'
    )
    parts = [part('Hangs', hang, seconds=2), part('Works', 'pass')]
    assert not write_report(tmp_path / 'report.md', parts, slack=1)
    text = (tmp_path / 'report.md').read_text()
    assert '- Hangs: **out of time**\n- Works: ok\n' in text
    os.set_blocking(reader, True)
    with open(reader) as stream:
        assert stream.read().split() == ['started', 'started']


def test_the_limits_add_up_to_under_eight_minutes():
    seconds = sum(part.seconds for part in report['parts'](has_cuda=True))
    assert seconds + report['GRACE_SECONDS'] < 8 * 60
