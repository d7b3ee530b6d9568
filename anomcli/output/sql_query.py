"""Build one SELECT as a chain of common table expressions (steps), each adding columns."""

from collections.abc import Iterable, Sequence
from itertools import batched

from anomcli.errors import Error, format_list, import_extra
from anomcli.frozen import Frozen
from anomcli.limits import MAX_SQL_BYTES, MAX_SQL_COLUMNS
from anomcli.stats.arrays import Floats

_MAX_TERMS = 20  # per sum or function call


class Dialect(Frozen):
    """SQL templates that differ between databases."""

    number: str = "TRY_CAST({0} AS DOUBLE)"
    text: str = "CAST({} AS TEXT)"
    exported_text: str = ""  # the spelling in a CSV export, if it can differ from `text`
    carriage_return: str = "CHR(13)"
    weekday: str = "DAYOFWEEK(TRY_CAST({0} AS DATE))"  # 0 is Sunday; NULL for an invalid date
    nfc: str = "NFC_NORMALIZE({0})"  # NULL if the NFC form is unknown; "" if unsupported
    greatest: str = "GREATEST"
    row: str = "anomcli_row"  # the whole row as one value
    fence: str = ""  # optimization fence: stops the planner from inlining a step's expressions


DIALECTS = {
    "duckdb": Dialect(),
    "postgres": Dialect(
        "CAST({0} AS DOUBLE PRECISION)",
        exported_text="CONCAT({})",  # calls the type's output function, as COPY does
        # There is no TRY_CAST, so check the format and the month's length before the cast.
        weekday=(
            "CASE WHEN {0} !~ '^(?!0000)[0-9]{{4}}-(0[1-9]|1[0-2])-(?!00)[0-3][0-9]$' THEN NULL "
            "WHEN CAST(SUBSTR({0}, 9) AS INTEGER) <= EXTRACT(DAY FROM "
            "CAST(SUBSTR({0}, 1, 8) || '01' AS DATE) + INTERVAL '1 month -1 day') "
            "THEN CAST(EXTRACT(DOW FROM CAST({0} AS DATE)) AS INTEGER) END"
        ),
        nfc="NORMALIZE({0}, NFC)",
        fence=" OFFSET 0",
    ),
    "spark": Dialect(
        text="CAST({} AS STRING)",
        weekday="(DAYOFWEEK(TRY_CAST({0} AS DATE)) - 1)",
        nfc="",
        row="STRUCT(*)",
    ),
    "sqlite": Dialect(
        "CASE WHEN CAST({0} AS NUMERIC) = {0} THEN CAST({0} AS REAL) END",  # CAST('x') is 0
        carriage_return="CHAR(13)",
        # Date arithmetic normalizes an invalid date: February 30 becomes a day in March.
        weekday="CASE WHEN DATE({0}, '+0 days') = {0} THEN CAST(STRFTIME('%w', {0}) AS INT) END",
        # Text with no code point from U+0300 up is always in NFC.
        nfc="CASE WHEN {0} NOT GLOB '*[' || CHAR(768, 45, 1114111) || ']*' THEN {0} END",
        greatest="MAX",
        row="",
        fence=" LIMIT -1 OFFSET 0",
    ),
}


class QueryBuilder:
    """Only `add_*_column`, `quote_string` and `build_statement` may receive user text."""

    def __init__(self, dialect: str) -> None:
        if dialect not in DIALECTS:
            raise Error(f"--dialect is {dialect!r}, but must be one of {format_list(DIALECTS)}.")
        self._sqlglot = import_extra("sqlglot", "sql", "--sql")
        self._dialect_name, self.dialect = dialect, DIALECTS[dialect]
        self._sources = [f"{self.dialect.row} AS source"] if self.dialect.row else []
        self._steps: list[str] = []
        self._tables: list[str] = []
        self._parameters: dict[bytes, tuple[str, Floats]] = {}
        self._column_count = 0

    def add_source_column(self, name: str, template: str) -> str:
        """Select column `name` of the source table, cast by `template`, and return its alias."""
        column = self._sqlglot.exp.column(name, "anomcli_row", quoted=True).sql(self._dialect_name)
        self._sources.append(f"{template.format(column)} AS c{len(self._sources)}")
        return f"c{len(self._sources) - 1}"

    def add_text_column(self, name: str, keys: Iterable[str] = ()) -> str:
        """Return SQL for source column `name` as the database exports it, with '' for NULL.

        A cell whose cast to text is among the model's `keys` keeps that spelling, so a model
        fitted on `true` from Parquet also matches a boolean that PostgreSQL exports as `t`.
        """
        cast = self.add_source_column(name, f"COALESCE({self.dialect.text}, '')")
        if not self.dialect.exported_text:
            return cast
        exported = self.add_source_column(name, self.dialect.exported_text)
        literals = ", ".join(map(self.quote_string, sorted({"", *map(str.lower, keys)})))
        is_cast_known = f"{cast} <> {exported} AND LOWER({cast}) IN ({literals})"
        return f"CASE WHEN {is_cast_known} THEN {cast} ELSE {exported} END"

    def quote_string(self, value: str) -> str:
        """Return SQL for `value` with no literal CR, which a client may read as a line ending."""
        parts = map(self._sqlglot.exp.Literal.string, value.split("\r"))
        literals = [part.sql(self._dialect_name) for part in parts]
        return _join_terms(literals, "({})", f" || {self.dialect.carriage_return} || ")

    def format_trim(self, text: str, characters: str, side: str = "BOTH") -> str:
        exp = self._sqlglot.exp
        literal = exp.var(self.quote_string(characters))
        node = exp.Trim(this=exp.var(text), expression=literal, position=side)
        return node.sql(self._dialect_name)

    def add_step(self, prefix: str, expressions: Sequence[str], join: str = "") -> list[str]:
        """Add one column per expression, and return the column names."""
        if not expressions:
            return []
        names = [f"{prefix}_{self._column_count + i}" for i in range(len(expressions))]
        self._column_count += len(names)
        check_size(column_count=self._column_count + len(self._parameters))
        select_list = ",\n    ".join(map("{} AS {}".format, expressions, names))
        previous_step = f"anomcli_{len(self._steps)}"
        self._steps.append(f"SELECT s.*,\n    {select_list}\n  FROM {previous_step} AS s{join}")
        return names

    def add_table(self, rows: Sequence[Sequence[str]], name: str = "") -> str:
        """Add a table of constants, with the columns k0, k1, ..., and return its name."""
        name = name or f"anomcli_keys_{len(self._tables)}"
        columns = ", ".join(f"k{i}" for i in range(len(rows[0])))
        values = ",\n  ".join(f"({', '.join(row)})" for row in rows)
        self._tables.append(f"{name} ({columns}) AS (VALUES\n  {values})")
        return name

    def add_numeric_table(self, rows: Sequence[Sequence[float]], name: str = "") -> str:
        """Add a table of doubles. The casts in the first row set the column types."""
        first_row = [self.dialect.number.format(format_double(value)) for value in rows[0]]
        return self.add_table([first_row, *([*map(format_double, row)] for row in rows[1:])], name)

    def add_lookup(self, keys: Sequence[str], table: str, default: str) -> str:
        """Add a column with the last value of the row of `table` that starts with `keys`."""
        condition = " AND ".join(f"t.k{i} = {key}" for i, key in enumerate(keys))
        value = f"COALESCE(t.k{len(keys)}, {default})"
        return self.add_step("key", [value], f" LEFT JOIN {table} AS t ON {condition}")[0]

    def add_parameter(self, values: Floats) -> str:
        """Return SQL for `values` (one per baseline), valid in steps after `join_parameters`."""
        if (values == values[0]).all():
            return format_double(values[0])
        entry = f"k{len(self._parameters) + 1}", values
        return "s." + self._parameters.setdefault(values.tobytes(), entry)[0]

    def format_greatest(self, terms: Sequence[str]) -> str:
        return _join_terms(terms, f"{self.dialect.greatest}({{}})", ", ")

    def join_parameters(self, baseline_column: str) -> None:
        """Join each row to the parameters of the baseline index in `baseline_column`."""
        join = f"JOIN anomcli_baselines AS b ON b.k0 = s.{baseline_column}"
        self._steps.append(f"SELECT * FROM anomcli_{len(self._steps)} AS s {join}")

    def build_statement(
        self, table: str, outputs: dict[str, str], condition: str, baseline_count: int
    ) -> str:
        """Return the query for the rows of `table` that meet `condition`, with `outputs` added."""
        if baseline_count > 1:
            width = len(self._parameters)
            check_size(self._column_count + width, byte_count=20 * baseline_count * width)
            columns = [range(baseline_count), *(values for _, values in self._parameters.values())]
            self.add_numeric_table(list(zip(*columns, strict=True)), "anomcli_baselines")
        source = f"{self._quote_table_name(table)} AS anomcli_row"
        select = "SELECT " + ",\n    ".join(self._sources)
        steps = [f"{select}\n  FROM {source}" if self.dialect.row else select, *self._steps]
        ctes = [f"anomcli_{i} AS (\n  {step}{self.dialect.fence})" for i, step in enumerate(steps)]
        head = "WITH " + ",\n".join(self._tables + ctes) + "\nSELECT "
        tail = f"\nFROM anomcli_{len(self._steps)}" + (f"\nWHERE {condition}" if condition else "")
        if self.dialect.row:
            row = "(source).*" if self._dialect_name == "postgres" else "source.*"
            text = head + ", ".join([row, *(f"{v} AS {k}" for k, v in outputs.items())]) + tail
        else:  # SQLite has neither row values nor LATERAL, but JSON_EACH can refer to the row.
            fields = ", ".join(f"r.value ->> {i} AS {name}" for i, name in enumerate(outputs))
            subquery = f"{head}JSON_ARRAY(JSON_ARRAY({', '.join(outputs.values())})){tail}"
            text = f"SELECT anomcli_row.*, {fields}\nFROM {source}, JSON_EACH((\n{subquery})) AS r"
        check_size(byte_count=len(text))
        return text + ";"

    def _quote_table_name(self, text: str) -> str:
        """Quote `text` as a qualified name, such as ops."Web Metrics", or else as one name."""
        sqlglot = self._sqlglot
        dialect = sqlglot.Dialect.get_or_raise(self._dialect_name)
        try:
            parts = sqlglot.parse_one(text, dialect=dialect, into=sqlglot.exp.Table).parts
        except sqlglot.errors.SqlglotError:
            parts = []
        if not all(isinstance(part, sqlglot.exp.Identifier) for part in parts) or ";" in text:
            parts = []
        if self._dialect_name == "postgres":  # Quoting would disable its folding to lower case.
            parts = [dialect.normalize_identifier(part) for part in parts]
        parts = parts or [sqlglot.exp.to_identifier(text)]
        return ".".join(part.sql(dialect, identify=True) for part in parts)


def format_double(value: float) -> str:
    """Format `value` with an exponent, so that SQL parses it as a double, not a decimal."""
    text = repr(float(value))
    return text if "e" in text else f"{text}e0"


def format_sum(terms: Sequence[str]) -> str:
    return _join_terms(terms, "({})", " + ")


def check_size(column_count: int = 0, byte_count: int = 0) -> None:
    if column_count > MAX_SQL_COLUMNS or byte_count > MAX_SQL_BYTES:
        raise Error(
            f"this model is too large for a query, whose limits are {MAX_SQL_COLUMNS:,} working "
            f"columns and {MAX_SQL_BYTES >> 20} MB. Fit with fewer features, groups or "
            "--components, or export the rows and score them here."
        )


def _join_terms(terms: Sequence[str], template: str, separator: str) -> str:
    """Join `terms` as a tree, since databases limit an expression's length and depth."""
    if len(terms) > _MAX_TERMS:
        chunks = batched(terms, _MAX_TERMS, strict=False)
        subtrees = [_join_terms(chunk, template, separator) for chunk in chunks]
        return _join_terms(subtrees, template, separator)
    return template.format(separator.join(terms)) if len(terms) > 1 else terms[0]
