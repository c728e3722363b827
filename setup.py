"""Ships the top-level recipes folder inside the package. The rest is in pyproject.toml."""

from setuptools import find_namespace_packages, setup

RECIPES = "speechbrain_protos.recipes"

source = find_namespace_packages(include=["speechbrain_protos*"], exclude=["*__pycache__"])
recipes = find_namespace_packages("recipes", exclude=["*__pycache__"])

setup(
    packages=[*source, RECIPES, *(f"{RECIPES}.{name}" for name in recipes)],
    package_dir={RECIPES: "recipes"},
    package_data={"": ["*.yaml", "*.md", "*.csv", "*.html", "*.txt", "py.typed"]},
)
