import json

import pytest

from relevo.domain.errors import ToolError
from relevo.domain.secrets import Secrets, is_secret_name

KEY = "sk-test-0123456789"


@pytest.mark.parametrize(
    "name",
    [
        "OPENAI_API_KEY",
        "GH_TOKEN",
        "PGPASSWORD",
        "db_pass",
        "MYSQL_PWD",
        "AWS_SECRET_ACCESS_KEY",
        "apiKey",
        "SENTRY_DSN",
    ],
)
def test_secret_names(name):
    assert is_secret_name(name)


@pytest.mark.parametrize(
    "name", ["PATH", "PWD", "RELEVO_MAX_TOKENS", "GIT_AUTHOR_NAME", "KEYBOARD", "SSL_KEY_FILE", "GIT_CONFIG_KEY_0"]
)
def test_ordinary_names(name):
    assert not is_secret_name(name)


def test_short_and_common_values_stay():
    secrets = Secrets({"A_KEY": "abc", "DB_PASSWORD": "postgres", "B_KEY": "your-key-here", "HOME": "/home/someone"})
    text = "abc postgres your-key-here /home/someone"
    assert secrets.mask(text) == text


def test_a_password_in_a_url_is_masked_encoded_or_not():
    secrets = Secrets({"DATABASE_URL": "postgresql://app:grey%40heron9@db/app"})
    assert secrets.mask("postgresql://app:grey%40heron9@db/app") == "postgresql://app:[secret:DATABASE_URL]@db/app"
    assert "heron" not in secrets.mask("grey@heron9")


def test_masking_json_keeps_it_valid():
    value = 'quo"te\\and-ünïcode'
    masked = Secrets({'odd"_TOKEN': value}).mask(json.dumps({"text": value}))
    assert json.loads(masked) == {"text": "[secret:odd__TOKEN#3]"}


def test_a_secret_that_contains_another_is_masked_whole_and_once():
    secrets = Secrets({"A_KEY": KEY, "B_KEY": KEY + "-more", "C_KEY": "secret:A_KEY"})
    masked = secrets.mask(f"{KEY}-more {KEY}")
    assert masked == secrets.mask(masked) == "[secret:B_KEY] [secret:A_KEY]"


def test_each_line_of_a_long_key_is_masked():
    secrets = Secrets({"PRIVATE_KEY": "-----BEGIN-----\nfirstline0123\nsecondline456\n-----END-----"})
    assert "line" not in secrets.mask("2: firstline0123\n3: secondline456")


def test_masks_turn_back_into_the_values_that_the_file_holds():
    secrets = Secrets({"A_KEY": KEY}, {"A_KEY": "another-value-1"})
    original = f"A_KEY={KEY}\n# A_KEY=another-value-1\n"
    assert secrets.has_mask(secrets.mask(original))
    assert secrets.restore(secrets.mask(original) + "B=1\n", original) == original + "B=1\n"


def test_a_mask_is_never_written_to_another_file():
    secrets = Secrets({"A_KEY": KEY})
    with pytest.raises(ToolError, match="A_KEY"):
        secrets.restore("key = '[secret:A_KEY]'", "key = ''")
    assert secrets.restore("[secret:NOT_OURS]", "") == "[secret:NOT_OURS]"


@pytest.mark.parametrize(
    "variables",
    [
        {"DATABASE_URL": "postgresql://bookshop:bookshop@db/app"},
        {"DB_PASSWORD": "bookshop", "POSTGRES_DB": "bookshop"},
        {"DB_PASSWORD": "bookshop", "PWD": "/srv/bookshop"},
        {"SORT_KEY": "created_at", "AUTH_STATUS": "completed", "TOKEN_ISSUER": "bookshop", "USE_AUTH": "True"},
    ],
)
def test_words_of_the_code_are_not_secrets(variables):
    code = "from bookshop import created_at, completed  # USE_AUTH=True"
    assert Secrets(variables).mask(code) == code


def test_a_short_secret_is_masked_only_where_it_is_assigned():
    secrets = Secrets({"DB_PASSWORD": "heron", "CACHE_URL": "redis://:egret@cache"})
    original = 'DB_PASSWORD="heron"\nCACHE_URL=redis://:egret@cache\n# a heron\n'
    masked = 'DB_PASSWORD="[secret:DB_PASSWORD]"\nCACHE_URL=redis://:[secret:CACHE_URL]@cache\n# a heron\n'
    assert secrets.mask(original) == masked
    assert secrets.restore(masked, original) == original


def test_a_token_that_serves_as_a_user_name_is_still_masked():
    assert KEY not in Secrets({"GH_TOKEN": KEY, "REMOTE": f"https://{KEY}:x-oauth-basic@example.com"}).mask(KEY)


@pytest.mark.parametrize(
    ("template", "password"),
    [
        ("DefaultEndpointsProtocol=https;AccountName=shop;AccountKey={};EndpointSuffix=invalid", "dummy+He/ron01=="),
        ("Endpoint=sb://bus.invalid/;SharedAccessKeyName=Sender;SharedAccessKey={}", "dummyHeron0123="),
        ("Endpoint=https://config.invalid;Id=one;Secret={}", "dummyHeron0123="),
        ("https://blob.invalid/c?sv=2024&sig={}&sp=r", "dummy%2BHeron0123"),
        ("Server=db,1433;User Id=sa;Password={};Encrypt=True", "grey heron&9,x"),
        ("Password={};Server=db", "grey heron9"),
        ("Server=db; User ID=sa; Password = {}; Encrypt=True", "greyheron9"),
        ('Server=db;Password="{}";Encrypt=True', "grey;heron9"),
        ("Driver={{ODBC Driver 18}};UID=sa;PWD={{{}}};Encrypt=yes", "grey;he}}ron9"),
        ("Server=db;Pwd={};Database=shop", "heron"),
        ("jdbc:sqlserver://db:1433;user=sa;password={};encrypt=true", "grey&heron9"),
        ("jdbc:mysql://db/shop?user=app&password={}&useSSL=true", "grey;heron9"),
        ("jdbc:oracle:thin:scott/{}@db:1521/shop", "greyheron9"),
        ("host=db user=app password={} sslmode=require", "grey;heron9"),
        ("password={} host=db", "greyheron9"),
        ("host=a,b password={} sslmode=require", "grey,heron9"),
        ("host=db password='{}' sslmode=require", "grey \\'heron9"),
        ("cache:6380,password={},ssl=True", "dummyHeron0123="),
        ("app:{}@tcp(db:3306)/shop", "grey@heron9"),
        ("mongodb+srv://app:{}@db/shop", "grey/heron9"),
        ("https://{}@git.invalid/shop.git", "dummy0123456789heron0123"),
        ('PlainLoginModule required username="app" password="{}";', "greyheron9"),
        ("-Xmx1g -Ddb.password={} -Ddb.user=app", "greyheron9"),
        ('{{"host": "db", "password": "{}"}}', "greyheron9"),
    ],
)
def test_only_the_password_of_a_connection_string_is_masked(template, password):
    secrets = Secrets({"SHOP": (value := template.format(password))})
    assert secrets.mask(value) == template.format("[secret:SHOP]")
    assert secrets.restore(secrets.mask(value), value) == value


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("API_KEY_HEADER", "Authorization"),
        ("API_KEY_HEADER", "X-Shop-Signature"),
        ("AUTH_COOKIE", "sessionid"),
        ("TOKEN_PARAM", "access_code"),
        ("TOKEN_STORAGE_KEY", "currentUser"),
        ("SECRET_ENV", "SHOP_SIGNING_KEY"),
        ("AUTH", "Authorization"),
        ("TABLE", "PartitionKey=customers;bypass=everything;max_tokens=unlimited"),
        ("LAST", "PWD=/srv/some/where"),
        ("REGISTRY", "https://npm.invalid:8443/packages/@shop/cart"),
    ],
)
def test_ordinary_words_are_not_masked(name, value):
    assert Secrets({name: value}).mask(f"{name}={value}") == f"{name}={value}"


@pytest.mark.parametrize("value", ["Bearer dummy0123heron", "kQzXwPbRtYvNmLsa", "dummy0123heron"])
def test_a_headers_value_is_still_masked(value):
    assert Secrets({"AUTH_HEADER": value}).mask(value.split()[-1]).startswith("[secret:")
