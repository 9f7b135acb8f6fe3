"""One cloud from one file, however it was saved."""

import sys

import numpy as np
import pytest
from clouds import WRITERS, lines, write_off, write_ply

from mmdicattn.io.clouds import read_cloud

POINTS = np.random.default_rng(0).normal(size=(40, 3)).round(4)
WIDE = np.hstack([POINTS, POINTS[::-1]])


def numbered(heading, row):
    rows = (row.format(i, *point) for i, point in enumerate(POINTS))
    return '\n'.join([heading, *rows])


TEXTS = {
    'spaces': '\n'.join(lines(POINTS)),
    'commas': '\n'.join(lines(POINTS, ',')),
    'spaced commas': '\n'.join(lines(POINTS, ', ')),
    'tabs': '\n'.join(lines(POINTS, '\t')),
    'aligned': '\n'.join(f'  {x}  ' for x in lines(POINTS, '   ')),
    'header': '\n'.join(['X,Y,Z', *lines(POINTS, ',')]),
    'count': '\n'.join(['40', *lines(POINTS)]),
    'comments': '\n'.join(['# 40 points, 1 scan', *lines(POINTS), '# end']),
    'extra columns': '\n'.join(lines(WIDE, ',')),
    'text column': '\n'.join(f'{x} wall' for x in lines(POINTS)),
    'trailing comma': '\n'.join(f'{x},' for x in lines(POINTS, ',')),
    'named columns': '\n'.join(['//z y x', *lines(POINTS[:, ::-1])]),
    'index': '\n'.join(
        [',x,y,z', *(f'{i},{x}' for i, x in enumerate(lines(POINTS, ',')))]
    ),
    'crlf and blanks': '\r\n' + '\r\n\r\n'.join(lines(POINTS)) + '\r\n\r\n',
    'decimal commas': '\n'.join(lines(POINTS, ';')).replace('.', ','),
    'quoted': '\n'.join(f'"{x}"' for x in lines(POINTS, '","')),
    'ids': numbered('hit,sensor,pos_x,pos_y,pos_z', '{0},7,{1},{2},{3}'),
    'units': numbered('ID,X (m),Y (m),Z (m)', '{0},{1},{2},{3}'),
    'spaced units': numbered('id x [m] y [m] z [m]', '{0} {1} {2} {3}'),
    'normals first': numbered('NormalX;PosX;PosY;PosZ', '{3};{1};{2};{3}'),
    'survey': numbered('No,Northing,Easting,Elevation', '{0},{2},{1},{3}'),
    'names': numbered('name\tx\ty\tz', 'pt {0}\t{1}\t{2}\t{3}'),
    'tabbed index': numbered('\tx\ty\tz', '{0}\t{1}\t{2}\t{3}'),
    'quoted commas': numbered('x,y,z', '"{1}","{2}","{3}"').replace('.', ','),
    'spaced decimal commas': '\n'.join(lines(POINTS)).replace('.', ','),
    'title': numbered('Scan 12,,\n,,\nx,y,z', '{1},{2},{3}') + '\n,,',
    'spaced commas and colours': numbered('', '{1}, {2}, {3}, 1, 2, 3'),
    'prose': numbered('# x right, y up, z forward', '{1}\t{2} {3}'),
    'remark': numbered('# x y z in metres', '{1} {2} {3}'),
    'another delimiter': numbered('x,y,z', '{1} {2} {3}'),
    'rotations': numbered(
        'rot_x,rot_y,rot_z,px,py,pz', '{3},{1},{2},{1},{2},{3}'
    ),
    'empty cell': numbered('id\tgrey\tx\ty\tz\tt', '{0}\t\t{1}\t{2}\t{3}\t0'),
    'tab in a name': numbered('x,y,z,name', '{1},{2},{3},a\tb'),
    'pandas': numbered(',0,1,2', '{0},{1},{2},{3}'),
    'pandas without index': numbered('0,1,2', '{1},{2},{3}'),
    'paraview': numbered(
        '"T","Points:0","Points:1","Points:2"', '.5,{1},{2},{3}'
    ),
    'comment of three words': numbered('# time of flight', '{1} {2} {3}'),
    'total': numbered('id,x,y,z', '{0},{1},{2},{3}') + '\nTotal,1,2,3',
    'other order': '\n'.join(lines(POINTS[::-1])),
}


@pytest.fixture
def clean(tmp_path):
    np.save(tmp_path / 'clean.npy', POINTS)
    return read_cloud(tmp_path / 'clean.npy')


def test_a_cloud_keeps_its_points_about_their_mean(clean):
    expected = sorted((POINTS - POINTS.mean(0)).tolist())
    np.testing.assert_allclose(sorted(clean.tolist()), expected, atol=1e-6)
    assert clean.dtype == np.float32


@pytest.mark.parametrize('encoding', ['utf-8', 'utf-8-sig', 'utf-16'])
@pytest.mark.parametrize('style', TEXTS)
def test_text_loads_alike(style, encoding, clean, tmp_path):
    (path := tmp_path / 'é 1.TXT').write_bytes(TEXTS[style].encode(encoding))
    np.testing.assert_array_equal(read_cloud(path), clean)


@pytest.mark.parametrize(
    'suffix, write',
    [
        *WRITERS.items(),
        ('ply', lambda path, x: write_ply(path, x, binary=True)),
        ('off', lambda path, x: write_off(path, x, joined=True)),
        ('npy', lambda path, x: np.save(path, x.T)),
        ('npy', lambda path, x: np.save(path, WIDE[None])),
    ],
)
def test_every_format_loads_alike(suffix, write, clean, tmp_path):
    write(path := tmp_path / f'a.{suffix}', POINTS)
    np.testing.assert_array_equal(read_cloud(path), clean)


def test_survey_coordinates_keep_their_detail(clean, tmp_path):
    np.save(tmp_path / 'far.npy', POINTS + [5e5, 5e6, 0])
    far = read_cloud(tmp_path / 'far.npy')
    np.testing.assert_allclose(far, clean, atol=1e-6)


def test_the_points_kept_of_a_sorted_scan_span_it(tmp_path):
    np.save(tmp_path / 'a.npy', np.linspace(-1, 1, 9000)[:, None] * [1, 1, 1])
    kept = read_cloud(tmp_path / 'a.npy', 500)
    counts, _ = np.histogram(kept[:200, 0], 4, (-1, 1))
    assert len(kept) == 500 and counts.min() > 30


@pytest.mark.parametrize('joined', [False, True])
def test_a_mesh_is_sampled_by_area(joined, tmp_path):
    triangle = np.array([[0.0, 0, 0], [1, 0, 0], [0, 1, 0]])
    square = np.array([[0.0, 0, 5], [2, 0, 5], [2, 1, 5], [0, 1, 5]])
    corners, faces = np.vstack([triangle, square]), [(0, 1, 2), (3, 4, 5, 6)]
    write_off(path := tmp_path / 'a.off', corners, faces, joined)
    points = read_cloud(path, 4000)
    on_square = points[:, 2] > 0
    assert on_square.mean() == pytest.approx(2 / 2.5, abs=0.03)
    assert points[on_square, 0].std() == pytest.approx(2 / 12**0.5, rel=0.05)
    np.testing.assert_array_equal(read_cloud(path, 4000), points)


def test_points_that_are_not_finite_are_dropped_with_a_warning(
    clean, tmp_path
):
    path = tmp_path / 'holes.xyz'
    path.write_text(f'nan nan nan\n{TEXTS["spaces"]}\n1 inf 2')
    with pytest.warns(UserWarning, match='holes.xyz: dropped 2 of 42'):
        np.testing.assert_array_equal(read_cloud(path), clean)


@pytest.mark.parametrize(
    'name, content, cause',
    [
        ('a.xyz', '', 'it is empty'),
        ('a.xyz', 'x y z\n\n', 'no line holds three numbers'),
        ('a.xyz', '1 2 3\n4 5 6', 'has 2 finite points, and 16'),
        ('a.xyz', 'nan nan nan\n' * 20, 'has 0 finite points'),
        ('a.xyz', '1 2 3\n' * 20, 'all its points are the same'),
        ('a.xyz', TEXTS['spaces'] + '\n\n1 2', "line 42, '1 2'"),
        ('a.xyz', numbered('', '{0} {1} {2} {3}'), 'line 2, .* may be an id'),
        ('a.csv', numbered('a,b,c,d', '{0},{1},{2},{3}'), 'may be an id'),
        ('a.xyz', numbered('', '{0:e} {1} {2} {3}'), 'may be an id'),
        (
            'a.xyz',
            numbered('id x y z my value', '{0} {1} {2} {3} 1'),
            'names 6',
        ),
        ('a.xyz', numbered('FIELDS x y z c', '{1} {2} {3} 7'), 'names 5'),
        ('a.xyz', numbered('# axes: z y x', '{3} {2} {1}'), 'names 4'),
        ('a.xyz', numbered('x y z', '"a{0}" {1} {2} {3}'), 'has 4 columns'),
        ('a.xyz', numbered('', '{1} {2}, {3}; 9 0 0'), 'line 2, .* not hold'),
        ('a.xyz', numbered('', "'{1}','{2}','{3}'"), 'line 2, .* not hold'),
        ('a.xyz', TEXTS['spaces'] + '\n1,2,3', "line 41, .* one ' ' between"),
        ('a.xyz', TEXTS['tabs'] + '\n1\t\t2\t3', 'line 41, .* not hold'),
        ('a.xyz', TEXTS['names'] + '\na\t1\t\t2\t3', 'line 42, .* not hold'),
        ('a.csv', numbered('id,x,y', '{0},{1},{2}'), "'id' is no coordinate"),
        ('a.csv', numbered('time,a,b,c', '.5,{1},{2},{3}'), "'time' is no"),
        ('a.csv', numbered('x,y,z', '"1,001",{2},{3}'), 'line 2, .* not hold'),
        ('a.csv', TEXTS['commas'].replace('.', ','), 'or half a decimal'),
        (
            'a.csv',
            TEXTS['header'].replace('.', ','),
            'line 2, .* has 6 columns, and its heading names 3',
        ),
        ('a.csv', numbered('px,pos_x,y,z', '0,{1},{2},{3}'), 'name one axis'),
        ('a.csv', '0,5;1,5;1\xa0921,2\n' * 20, 'line 1, .* does not hold'),
        ('a.npy', np.zeros((20, 2)), r'shape is \(20, 2\)'),
        ('a.npy', np.array([{}]), 'Object arrays'),
        ('a.off', 'OFF\n3 1 0\n0 0 0\n1 0 0\n2 0 0\n3 0 1 2', 'no area'),
        ('a.off', 'OFF\n3 1 0\n0 0 0\n1 0 0\n0 nan 0\n3 0 1 2', 'NaN'),
        ('a.ply', 'a letter', 'not a usable cloud'),
        ('a.las', 'LASF', 'no kind of cloud'),
    ],
)
def test_a_bad_file_is_named_with_its_cause(name, content, cause, tmp_path):
    path = tmp_path / name
    if isinstance(content, str):
        path.write_text(content)
    else:
        np.save(path, content)
    with pytest.raises(ValueError, match=f'{name} .*{cause}'):
        read_cloud(path)


@pytest.mark.parametrize(
    'suffix, write',
    [
        ('npy', np.save),
        ('off', write_off),
        ('off', lambda path, x: write_off(path, x, [(0, 1, 2)] * 200)),
        ('ply', write_ply),
        ('ply', lambda path, x: write_ply(path, x, binary=True)),
    ],
)
def test_a_truncated_file_is_refused(suffix, write, tmp_path):
    write(path := tmp_path / f'cut.{suffix}', POINTS)
    data = path.read_bytes()
    end = data.rfind(b'\n', 0, len(data) * 3 // 4) + 1
    path.write_bytes(data[: max(end, len(data) * 2 // 3)])
    with pytest.raises(ValueError, match=f'cut.{suffix} is not a usable'):
        read_cloud(path)


def test_a_missing_library_is_not_blamed_on_the_file(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, 'trimesh', None)
    write_ply(tmp_path / 'a.ply', POINTS)
    with pytest.raises(ValueError, match=r'^Reading .*pip install .*trimesh'):
        read_cloud(tmp_path / 'a.ply')
