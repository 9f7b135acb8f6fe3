"""What the last release's user docs show still works.

To break any of it, add an upgrade step to CHANGELOG.md, and take the entry out
of documented.json.
"""

import inspect
import json
import re
import runpy
import shlex
from importlib import import_module
from pkgutil import resolve_name

import mmengine
import pytest
from helpers import ROOT
from release.documented import FLAG, LIST, help_text

import mmdicattn
from mmdicattn import cli
from mmdicattn.runtime.config import load_config

SHOWN = json.loads(LIST.read_text())


def each(section):
    def name(entry):
        return ' '.join(entry[:2] if section == 'types' else entry[:1])

    entries = SHOWN[section]
    ids = [x[:60] if isinstance(x, str) else name(x) for x in entries]
    return pytest.mark.parametrize('entry', entries, ids=ids)


@each('command lines')
def test_a_command_line_parses(entry):
    command, *words = shlex.split(entry)
    arguments = vars(cli._parse(cli._parser(command), words))
    config = str(arguments.get('config')).removeprefix('configs/')
    if config.removesuffix('.py') in SHOWN['configs']:
        assert load_config(config, arguments['cfg_options']).model


@each('flags')
def test_a_command_has_its_flags(entry):
    command, flags = entry
    assert set(flags) <= set(FLAG.findall(help_text(command)))


@each('make targets')
def test_a_make_target_exists(entry):
    makefile = (ROOT / 'Makefile').read_text()
    rules = re.findall(r'^([\w -]+):', makefile, re.MULTILINE)
    assert entry in ' '.join(rules).split()


@each('tools')
def test_a_tool_exists(entry):
    assert (ROOT / entry).is_file()


@each('configs')
def test_a_config_loads_by_its_name(entry):
    assert load_config(entry).model.type


@each('examples')
def test_a_python_example_runs(entry, tmp_path):
    (path := tmp_path / 'example.py').write_text(entry)
    if entry.startswith('_base_'):
        cfg = load_config(path)
        with mmengine.DefaultScope.overwrite_default_scope(cfg.default_scope):
            assert list(mmengine.MODELS.build(cfg.model).parameters())
    else:
        runpy.run_path(path)


@each('names')
def test_a_name_imports_and_takes_its_arguments(entry):
    path, positional, keywords = entry
    found = resolve_name(path)
    if positional or keywords:
        signature = inspect.signature(found)
        assert [*signature.parameters][: len(positional)] == positional
        signature.bind_partial(*positional, **dict.fromkeys(keywords))


@each('types')
def test_a_type_resolves_in_a_config(entry):
    kind, name = entry
    for package in 'seg', 'cls', 'points':  # As `custom_imports` does.
        import_module(f'mmdicattn.{package}')
    assert callable(getattr(mmengine, kind).get(f'mmdicattn.{name}'))


def test_the_package_runs_as_a_module(monkeypatch, capsys):
    monkeypatch.setattr('sys.argv', ['mmdicattn', '--version'])
    with pytest.raises(SystemExit):
        runpy.run_module('mmdicattn', run_name='__main__')
    assert capsys.readouterr().out.strip() == mmdicattn.__version__
