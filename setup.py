from setuptools import setup

# The metadata is in pyproject.toml, and the dependencies in requirements.txt.
setup()
