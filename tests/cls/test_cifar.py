import hashlib
import os
import pickle
import shutil

import numpy as np
import pytest
import torch
from helpers import COLOURS, cifar_batch, write_cifar10
from PIL import Image
from torchvision.transforms import AutoAugment, AutoAugmentPolicy

from mmdicattn.cls import CIFAR10, CIFAR100, CIFARAutoAugment


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """Where downloads come from: a local file, at first missing."""
    archive = tmp_path / 'server' / CIFAR10.filename
    for dataset in (CIFAR10, CIFAR100):
        monkeypatch.setattr(dataset, 'url', archive.as_uri())
    return archive


def pack(archive, tmp_path):
    write_cifar10(tmp_path / 'source')
    stem = str(archive).removesuffix('.tar.gz')
    shutil.make_archive(stem, 'gztar', tmp_path / 'source')


def python_2_pickle(batch):
    """Encode a batch as the official files are: NumPy 1, byte strings."""

    def text(data):
        return b'T' + len(data).to_bytes(4, 'little') + data

    def plain(value):
        return pickle.dumps(value, protocol=2)[2:-1]

    rows = batch['data']
    dtype = b'cnumpy\ndtype\n' + text(b'u1') + b'K\x00K\x01\x87R'
    dtype += b'(K\x03' + text(b'|') + b'NNN' + plain(-1) * 2 + b'K\x00tb'
    array = b'cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\n'
    array += plain((0,)) + text(b'b') + b'\x87R(K\x01' + plain(rows.shape)
    array += dtype + b'\x89' + text(rows.tobytes()) + b'tb'
    labels = text(b'labels') + plain(batch['labels'])
    return b'\x80\x02}(' + text(b'data') + array + labels + b'u.'


@pytest.mark.parametrize(
    'encode',
    [
        python_2_pickle,
        lambda batch: pickle.dumps(batch, protocol=2),
        lambda batch: pickle.dumps(batch, protocol=5),
        lambda batch: pickle.dumps({k.encode(): batch[k] for k in batch}),
    ],
    ids=['official', 'protocol 2', 'protocol 5', 'bytes for keys'],
)
def test_reads_each_form_as_rgb(tmp_path, encode):
    folder = write_cifar10(tmp_path)
    (folder / 'test_batch').write_bytes(encode(cifar_batch(4)))
    dataset = CIFAR10(str(tmp_path), split='test')
    assert dataset.get_gt_labels().tolist() == [0, 1, 2, 0]
    colour = dataset[1]['img'].mean(axis=(0, 1))
    np.testing.assert_allclose(colour, COLOURS[1], atol=3)


def test_cifar100_reads_the_fine_labels(tmp_path):
    batch = {**cifar_batch(2), 'fine_labels': [99, 7], 'coarse_labels': [1, 2]}
    del batch['labels']
    (tmp_path / 'cifar-100-python').mkdir()
    (tmp_path / 'cifar-100-python/train').write_bytes(pickle.dumps(batch))
    dataset = CIFAR100(str(tmp_path))
    assert dataset.get_gt_labels().tolist() == [99, 7]
    assert len(dataset.CLASSES) == 100


def test_downloads_only_into_an_empty_place(tmp_path, server, monkeypatch):
    root = tmp_path / 'data'
    with pytest.raises(FileNotFoundError, match='failed.*Unpack'):
        CIFAR10(str(root))

    pack(server, tmp_path)
    checksum = hashlib.md5(server.read_bytes()).hexdigest()
    monkeypatch.setattr(CIFAR10, 'tgz_md5', checksum)
    assert len(CIFAR10(str(root))) == 60

    (root / 'cifar-10-batches-py/data_batch_3').unlink()
    with pytest.raises(FileNotFoundError, match='data_batch_3 is missing'):
        CIFAR10(str(root))


def test_an_archive_with_another_checksum_is_unpacked(tmp_path):
    pack(tmp_path / 'data' / CIFAR10.filename, tmp_path)
    assert len(CIFAR10(str(tmp_path / 'data'))) == 60


class CallsAFunction:
    def __reduce__(self):
        return os.getcwd, ()


@pytest.mark.parametrize(
    'content, cause',
    [
        (pickle.dumps(cifar_batch(3))[:500], 'truncated'),
        (pickle.dumps({**cifar_batch(3), 'labels': [0]}), 'expected 1 rows'),
        (pickle.dumps({**cifar_batch(1), 'labels': [10]}), 'outside 0 to 9'),
        (pickle.dumps(CallsAFunction()), 'would call .*getcwd'),
    ],
    ids=['truncated', 'too few labels', 'label', 'code'],
)
def test_a_bad_batch_is_named(tmp_path, content, cause):
    (write_cifar10(tmp_path) / 'test_batch').write_bytes(content)
    with pytest.raises(ValueError, match=f'test_batch is not .*{cause}'):
        CIFAR10(str(tmp_path), split='test')


def test_auto_augment_varies_the_image():
    image = np.random.default_rng(0).integers(200, size=(32, 32, 3))
    augment = CIFARAutoAugment()
    results = [augment(dict(img=np.uint8(image)))['img'] for _ in range(20)]
    assert {(r.shape, r.dtype.name) for r in results} == {
        ((32, 32, 3), 'uint8')
    }
    assert len({result.tobytes() for result in results}) > 5


def test_auto_augment_draws_what_torchvision_draws():
    stock = AutoAugment(AutoAugmentPolicy.CIFAR10, fill=[128] * 3)
    augment = CIFARAutoAugment()
    rng = np.random.default_rng(0)
    for seed in range(200):
        side = 32 + seed % 2 * 16
        image = rng.integers(40, 200, (side, side, 3), dtype=np.uint8)
        torch.manual_seed(seed)
        expected = stock(Image.fromarray(image))
        torch.manual_seed(seed)
        assert np.array_equal(augment(dict(img=image))['img'], expected)
