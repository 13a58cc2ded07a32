"""Regular expressions that cannot hang a run. Pydantic's engine is Rust's, which never backtracks."""

from collections.abc import Callable
from functools import lru_cache


@lru_cache(maxsize=1024)
def compile_regex(pattern: str) -> Callable[[str], bool]:
    """A test for `pattern` anywhere in a text, with ^ and $ at each line. Raises ValueError for a broken one."""
    from pydantic_core import SchemaError, SchemaValidator, core_schema

    try:
        schema = core_schema.str_schema(pattern=f"(?mR){pattern}", regex_engine="rust-regex")
        return SchemaValidator(schema).isinstance_python
    except SchemaError as error:
        raise ValueError(str(error).splitlines()[-1].strip().removeprefix("error: ")) from None


def regex_found(pattern: str, text: str) -> bool:
    return compile_regex(pattern)(text.encode(errors="replace").decode())
