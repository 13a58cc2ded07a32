import pytest

from relevo.domain.errors import UsageError
from relevo.domain.remotes import is_allowed, parse_url

TOKEN = "ghp_0123456789abcdefghijklmnop"


@pytest.mark.parametrize(
    ("given", "url", "login"),
    [
        ("https://example.com/a/b.git/", "https://example.com/a/b.git", None),
        ("git@example.com:a/b.git", "git@example.com:a/b.git", None),
        ("ssh://git@[::1]:22/a", "ssh://git@[::1]:22/a", None),
        ("/srv/my repo.git", "file:///srv/my repo.git", None),
        ("https://ann@example.com/a", "https://ann@example.com/a", None),
        ("https://ann:p%40ss@word@example.com/a", "https://example.com/a", ("ann", "p@ss@word")),
        (f"https://{TOKEN}@example.com/a", "https://example.com/a", (TOKEN, "")),
    ],
)
def test_a_url_is_parted_from_its_login(given, url, login):
    found, taken = parse_url(given)
    assert (found, taken and (taken.user, taken.password)) == (url, login)
    assert not login or (login[1] or TOKEN) not in repr(taken)


@pytest.mark.parametrize(
    "given",
    [
        *("ext::true", "fd::3", "--upload-pack=true", "-a:b", "ssh://-oX=y/a", "git@-a:b", "a:-b", "", "../a", "a"),
        *("https://example.com/ours/../theirs", "https://example.com/a/%2e%2e/b", "https://example.com/a?key=hunter2"),
        *("ssh://ann:hunter2@example.com/a", "ann:hunter2@example.com:a", "https://ann:hunter2/x@example.com/a"),
        *("https://ann:42/hunter2@example.com/a", "https://ann:p@ss/hunter2@example.com/a", "ssh://a:1/hunter2@b/c"),
        *("https://example.com/a\nb", "https://ann:hunter2%0Ax@example.com/a", "gopher://example.com/a"),
    ],
)
def test_what_is_no_plain_url_is_refused_and_not_repeated(given):
    with pytest.raises(UsageError, match="--repo must be a git URL") as refused:
        parse_url(given)
    assert "hunter2" not in str(refused.value)


def test_an_entry_allows_one_repository_or_all_below_its_closing_slash():
    repos = ["https://example.com/ours/", "https://example.com/lib.git"]
    names = ["ours/a", "ours-not/a", "lib", "lib.git", "library", "lib/a"]
    assert [name for name in names if is_allowed(f"https://example.com/{name}", repos)] == ["ours/a", "lib", "lib.git"]
    assert is_allowed("file:///a", ["*"]) and not is_allowed("file:///a", [])
