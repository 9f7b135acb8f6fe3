"""List what a release's user docs show, in ``documented.json``.

With a checkout of that release, and from this repository's tests/ folder:

    PYTHONPATH=CHECKOUT python -m release.documented

The checkout's own code tells which words of its docs are names of ours.
"""

import ast
import inspect
import io
import json
import re
import shlex
from contextlib import redirect_stdout, suppress
from importlib import import_module
from pathlib import Path
from string import Template

import mmdicattn
from mmdicattn.cli import main
from mmdicattn.shipped import find_shipped

LIST = Path(__file__).with_name('documented.json')
BLOCK = re.compile(r'^```(\w+)\n(.*?)^```', re.MULTILINE | re.DOTALL)
FLAG = re.compile(r'(?<![\w-])--[a-z][a-z-]*')
PACKAGES = ['', '.engine', '.seg', '.cls', '.points', '.peers', '.registry']


def help_text(*command):
    with redirect_stdout(io.StringIO()) as text, suppress(SystemExit):
        main([*command, '--help'])
    return text.getvalue()


def expand_braces(text):
    if not (braces := re.search('{([^{}]*)}', text)):
        return [text]
    before, after = text[: braces.start()], text[braces.end() :]
    parts = (before + part + after for part in braces[1].split(','))
    return [name for part in parts for name in expand_braces(part)]


def command_lines(block):
    variables = {}
    for line in block.replace('\\\n', '').splitlines():
        match shlex.split(Template(line).substitute(variables), True):
            case ['mmdicattn', *words]:
                yield shlex.join(words)
            case ['tools/dist_train.sh', config, count, *flags]:
                yield shlex.join(['train', config, '--nproc', count, *flags])
            case [assignment] if '=' in assignment:
                variables.update([assignment.split('=')])


def config_names(words):
    for name in (name for word in words for name in expand_braces(word)):
        with suppress(FileNotFoundError):
            find_shipped(name)
            yield name.removeprefix('configs/').removesuffix('.py')


def public_objects(commands):
    """Map each name that the docs may use bare to its full name."""
    functions = [f'.workflows.{x.replace("-", "_")}' for x in commands]
    found = {}
    for package in [*PACKAGES, '.ops', *functions]:
        module = import_module(f'mmdicattn{package}')
        for name in module.__all__:
            value = getattr(module, name)
            found.setdefault(name, (f'{module.__name__}:{name}', value))
    return found


def shown_arguments(name, value, spans):
    """Count the positional arguments shown, and list those on the page."""
    count = 0
    for span in spans:
        with suppress(SyntaxError):
            for node in ast.walk(ast.parse(span)):
                if isinstance(node, ast.Call):
                    called = ast.unparse(node.func).rpartition('.')[2]
                    count = max(count, len(node.args) * (called == name))
    words = set(re.findall(r'\w+', ' '.join(spans)))
    parameters = inspect.signature(value).parameters.values()
    named = [x.name for x in parameters if x.kind is not x.VAR_KEYWORD]
    named = [x for x in named if x != 'args']
    return named[:count], [x for x in named[count:] if x in words]


def extract(root):
    commands = re.search('{(.*?)}', help_text())[1].split(',')
    objects = public_objects(commands)
    registry = import_module('mmdicattn.registry')
    lines, examples, words, names = [], [], set(), {}
    for page in root / 'README.md', *sorted(root.glob('docs/*.md')):
        if page.stem == 'contributing':  # It is not for users.
            continue
        blocks = BLOCK.findall(text := page.read_text())
        code = [block for language, block in blocks if language == 'python']
        shell = [block for language, block in blocks if language == 'bash']
        spans = re.findall('`([^`]+)`', BLOCK.sub('', text))
        lines += [line for block in shell for line in command_lines(block)]
        examples += [
            x for x in code if re.search('_base_|mmdicattn import', x)
        ]
        words.update(' '.join(spans + shell).split(), spans)
        words.update(re.findall(r'^make \S+', '\n'.join(shell), re.MULTILINE))
        for name in set(re.findall(r'\w+', ' '.join(spans + code))):
            path, value = objects.get(name, (None, None))
            if path and not callable(value):
                names[path] = [[], []]
            elif path:
                shown = shown_arguments(name, value, spans + code)
                first, others = names.get(path, ([], []))
                first = max(first, shown[0], key=len)
                names[path] = first, sorted({*others, *shown[1]} - {*first})
    flags = set(FLAG.findall(' '.join(words)))
    return {
        'command lines': sorted(set(lines)),
        'flags': [
            [name, sorted(flags & set(FLAG.findall(help_text(name))))]
            for name in commands
        ],
        'make targets': sorted(
            {x.split()[1] for x in words if x.startswith('make ')}
        ),
        'tools': sorted({x for x in words if re.fullmatch(r'tools/\S+', x)}),
        'configs': sorted(set(config_names(words))),
        'examples': examples,
        'names': [[path, *names[path]] for path in sorted(names)],
        'types': [
            [kind, name]
            for kind in registry.__all__
            for name in sorted(getattr(registry, kind).module_dict)
            if objects.get(name, [None])[0] in names
        ],
    }


if __name__ == '__main__':
    sections = [
        f' "{key}": [\n' + ',\n'.join(f'  {json.dumps(x)}' for x in items)
        for key, items in extract(Path(mmdicattn.__file__).parents[1]).items()
    ]
    LIST.write_text('{\n' + '\n ],\n'.join(sections) + '\n ]\n}\n')
