"""Two nodes without a shared disk."""

import shutil
import sys

import pytest
from helpers import finish, free_port, logged, start


@pytest.fixture
def nodes(project, tmp_path):
    """Run a command as two ranks, each in a folder of its own."""
    for node in '01':
        (tmp_path / node / 'run').mkdir(parents=True)
        (tmp_path / node / 'data').symlink_to(project / 'data')

    def nodes(command, *args):
        flags = '--launcher', 'pytorch', '--work-dir', 'run'
        words = command, project / 'seg.py', *flags, *args
        group = dict(MASTER_ADDR='127.0.0.1', MASTER_PORT=free_port())
        return [
            start(
                *(sys.executable, '-m', 'mmdicattn', *words),
                cwd=tmp_path / node,
                **dict(group, WORLD_SIZE=2, RANK=node, GROUP_RANK=node),
            )
            for node in '01'
        ]

    return nodes


def test_the_first_nodes_checkpoint_serves_both(nodes, tmp_path):
    shutil.copy('work_dirs/seg/iter_20.pth', tmp_path / '0/run')
    options = '--cfg-options', 'train_cfg.max_iters=21'
    for node in nodes('train', '--resume', *options):
        finish(node)
    step, scores = logged(tmp_path / '0/run')
    assert step['step'] == 21 and not [*tmp_path.glob('1/run/*.pth')]
    # Half of the images would score less under other weights.
    outputs = [finish(node) for node in nodes('test', 'run/iter_21.pth')]
    assert scores['mIoU'] > 50 and f'mIoU: {scores["mIoU"]:.4f}' in outputs[0]


def test_a_checkpoint_on_the_other_node_stops_both(nodes, tmp_path):
    shutil.copy('work_dirs/seg/iter_20.pth', tmp_path / '1/run')
    for node in nodes('train', '--resume'):
        output = node.communicate(timeout=400)[0]
        assert node.returncode and 'on the node of rank 1' in output
