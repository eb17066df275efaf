"""Which files hold a project's secrets, and which of their values are secrets."""

import io
import re
from collections.abc import Iterator
from urllib.parse import unquote

Secret = tuple[str, str]
"""A name and its value. A password in a URL has no name."""

ENV_FILE = re.compile(
    r"\.env(rc)?([._~-].*)?|.+\.env|\.flaskenv|\.dev\.vars.*|\.npmrc|\.pypirc|\.?mcp\.json",
    re.IGNORECASE,
)
_NOT_FOR_SECRETS = re.compile(
    r"(example|sample|template|\.dist|\.tpl)[^/]*$|\.git/(modules/.*/)?config$", re.I
)

_SECRET_NAME = re.compile(
    r"SECRET|PASS(WORD|WD|PHRASE|CODE)|CREDENTIAL|(KEY|TOKEN)S?(?![A-Z])"
    r"|(?<![A-Z])(PASS|PWD?|PAT|PIN|SALT|PEPPER|CREDS|MNEMONIC)(?![A-Z])"
    r"|(AUTH|AUTHORIZATION|COOKIE|(?<![A-Z])SIG|SIGNATURE)$"
)
_ABOUT_A_SECRET = re.compile(
    r"_(URL|URI|ENDPOINT|HOST|PORT|PATH|FILE|DIR|NAME|TYPE|HEADER|PREFIX|ALGORITHM|ALG|LENGTH|SIZE"
    r"|TTL|LIMIT|TIMEOUT|LIFETIME|EXPIR[A-Z_]*|SECONDS|MINUTES|HOURS|DAYS|ROUNDS|ENABLED|REQUIRED"
    r"|MODE|METHOD|PROVIDER|BACKEND|STORE|REGION|ISSUER|AUDIENCE|SCOPES?|USER(NAME)?|EMAIL|FIELD)$"
    r"|(CACHE|SORT|PARTITION|PRIMARY|FOREIGN|ROUTING|PROJECT|S3|OBJECT|STORAGE)_KEY$|MAX_|_TOKENS$"
)
_PUBLIC_NAME = re.compile(
    r"(_ID|SHA\d*|COMMIT|REVISION|VERSION|DIGEST|CHECKSUM|IMAGE|HOST|BUCKET|PATH|DIR|MODEL"
    r"|(PUBLIC|PUBLISHABLE)_KEY)$"
)
_ORDINARY = re.compile(
    r"true|false|yes|no|on|off|\d{1,3}|\w[\w+.-]*://\S*|\$\{?[A-Z_]+\}?|\$\{.*\}|\$\(.*\)|\[key\]"
    r"|(~|\.\.?)/\S*|(?-i:/[a-z]+/[\w./-]*)|[\w./-]{1,200}\.(pem|key|json|p12|crt|txt)",
    re.IGNORECASE,
)
_DUMMY_WORD = re.compile(
    r"placeholder|dummy|example|your[a-z]*|(change|replace)(me|it|this)?|x{3,}", re.IGNORECASE
)
# These words could be part of a passphrase too, so they count only alone or with a word for "key".
_DUMMY = re.compile(
    r"((sk|api|key|token|is) )*"
    r"(fake|mock|test(ing)?|sample|todo|none|null|empty|unused|unset|any(thing)?|whatever|ollama"
    r"|lm studio|local|not?( ?(api|key|needed|required|used|set|a|real))+)"
    r"( (api|key|token|value))*",
    re.IGNORECASE,
)
_WORD = re.compile(r"[A-Z]?[a-z]{1,11}|[A-Z]{1,12}")
_TOKEN = re.compile(r"[A-Za-z0-9_+-]{20,}={0,2}")
_URL_PASSWORD = re.compile(r"://[^\s/:@]*:([^\s/]+|[^\s@:\d][^\s@]{,200})@(?=[\w\[$])")
_PARAMETER = re.compile(r"""\b([\w-]{1,100})["']?\s*[=:]\s*["']?(?!//)([^\s"'&;,]+)""")
_ASSIGNMENT = re.compile(r"""\b(\w+(?=\s*=)|[A-Z\d_]+)\s*[=:][ \t]*["']?([^\s"']+)""")
_QUOTED = re.compile(r"""[^=]*=\s*(["'])((?:\\.|(?!\1)[^\\])*)\1""", re.DOTALL)
# With the key or option before it. A JSON parser would refuse the comments that editors allow.
_JSON_STRING = re.compile(r'(?:"([\w-]+)"\s*:\s*|"(--[\w-]+)"\s*,\s*(?!"-))?"((?:\\.|[^"\\\n])*)"?')


def secrets_in_file(path: str, text: str) -> Iterator[Secret]:
    if path.lower().endswith("mcp.json"):
        for key, option, value in _JSON_STRING.findall(text):
            yield from secrets_in(key or option, value, random=not _is_public(key or option))
        return

    from dotenv.parser import parse_stream

    by_name = not _NOT_FOR_SECRETS.search(path)
    for binding in parse_stream(io.StringIO(text)):
        line = binding.original.string
        if binding.key and binding.value:
            pairs = [(binding.key, binding.value)]
            if quoted := _QUOTED.match(line):
                pairs.append((binding.key, quoted[2]))  # As the file spells it, with its escapes.
        else:  # A setting that is commented out or mistyped holds a secret all the same.
            pairs = _ASSIGNMENT.findall(line)
        for name, value in pairs:
            yield from secrets_in(name if by_name else "", value, random=not _is_public(name))
        if not any(_is_public(name) for name, _ in pairs):
            yield from _random_tokens(line.partition("#")[2])


def secrets_in(name: str, value: str, *, random: bool = True) -> Iterator[Secret]:
    """The value if its name says that it is secret, and any secret inside it."""
    if _is_secret(name, value):
        yield name, value
        # Tools show a value of several lines with line numbers in between.
        lines = map(str.strip, re.sub(r"(?i)^(Bearer|Basic|Token) ", "", value).splitlines())
        yield from ((name, line) for line in lines if is_distinctive(line) and "-----" not in line)
    for password in _URL_PASSWORD.findall(value):
        if not (is_dummy(password) or _ORDINARY.fullmatch(password)):
            yield from {("", password), ("", unquote(password))}
    for part in value.split("?"):
        yield from (pair for pair in _PARAMETER.findall(part) if _is_secret(*pair))
    if random:
        yield from _random_tokens(value)


def is_token(name: str, value: str) -> bool:
    """Whether the value is one random token, and so is not a path or a list of options."""
    is_one = re.fullmatch(r"\w[\w.+/-]*={0,2}", value)
    return bool(is_one) and not _is_public(name) and looks_random(value, 16)


def is_dummy(value: str) -> bool:
    """Whether it is a placeholder for a secret, such as `placeholder` or `your-key-here`."""
    words = re.findall(r"[^\W_]+", value)
    if not words or re.fullmatch(r"<.*>|\{\{.*\}\}", value) or _DUMMY.fullmatch(" ".join(words)):
        return True
    plain = all(_WORD.fullmatch(word) or _DUMMY_WORD.fullmatch(word) for word in words)
    return plain and any(map(_DUMMY_WORD.fullmatch, words))


def is_distinctive(value: str) -> bool:
    """Whether other text is unlikely to hold it by chance, as it would `postgres` or `1234`."""
    return len(value) >= (10 if value.isdigit() else 7) and not _WORD.fullmatch(value)


def looks_random(text: str, length: int) -> bool:
    """Whether it has a run this long that mixes letters with digits, or changes case often."""
    return any(
        len(re.findall(r"\d[A-Za-z]|[A-Za-z]\d|[a-z][A-Z](?![a-z]{2})", run)) >= length // 5
        for run in re.findall(rf"[A-Za-z0-9]{{{length},}}", text)
    )


def _is_secret(name: str, value: str) -> bool:
    name = _normal(name)
    if not _SECRET_NAME.search(name) or _ABOUT_A_SECRET.search(name) or _is_public(name):
        return False
    return not (is_dummy(value) or _ORDINARY.fullmatch(value))


def _is_public(name: str) -> bool:
    name = _normal(name)
    return bool(_PUBLIC_NAME.search(name)) and not name.endswith(("KEY_ID", "SECRET_ID"))


def _normal(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", "_", name).upper()


def _random_tokens(text: str) -> Iterator[Secret]:
    for found in _TOKEN.finditer(text):
        in_a_host = re.search(r"(://|@)[\w.-]*$", text[max(found.start() - 100, 0) : found.start()])
        if looks_random(found[0], 16) and not (in_a_host and text.startswith(".", found.end())):
            yield "", found[0]
