"""Options for pytest that `extended` uses. With -k or --deselect, a renamed test would drop out or return unnoticed."""

import pkgutil
import re

import pytest

OMISSIONS = pytest.StashKey[list[str]]()


def pytest_addoption(parser):
    for name, metavar, text in [
        ("--expect", "MODULE:NAME=VALUE", "Refuse to run unless the name has this value."),
        ("--only", "PATTERN", "Run only the tests whose ids contain such a pattern, in which * stands for anything."),
        ("--omit", "PATTERN: REASON", "Leave out the tests whose ids contain the pattern, and say why."),
    ]:
        parser.addoption(name, action="append", default=[], metavar=metavar, help=text)


def pytest_sessionstart(session):
    for expectation in session.config.option.expect:
        name, wanted = expectation.split("=")
        if (found := str(pkgutil.resolve_name(name))) != wanted:
            raise pytest.UsageError(f"{name} is {found}, not {wanted}.")


def matching(items, pattern):
    expression = re.compile(".*".join(map(re.escape, pattern.split("*"))))
    if found := {item for item in items if expression.search(item.nodeid)}:
        return found
    raise pytest.UsageError(f"No test matches {pattern!r}.")


@pytest.hookimpl(tryfirst=True)  # The patterns must see every test, whatever -k removes later.
def pytest_collection_modifyitems(session, config, items):
    if session.testsfailed:  # A file that cannot be imported is the error to report, and not its missing tests.
        return
    kept = set().union(*(matching(items, pattern) for pattern in config.option.only)) or set(items)
    for omission in config.option.omit:
        pattern, reason = omission.split(": ", 1)
        omitted = matching(items, pattern)
        kept -= omitted
        config.stash.setdefault(OMISSIONS, []).append(f"OMITTED [{len(omitted)}] {pattern}: {reason}")
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


def pytest_terminal_summary(terminalreporter, config):
    for line in config.stash.get(OMISSIONS, []):
        terminalreporter.write_line(line)
