"""Telling the runners with older code from those with the newest."""

from onward.worker.pool.code_versions import CodeVersions
from onward.worker.protocol import Quit, SourcesLoaded


def test_the_version_read_last_is_the_newest_whichever_is_reported_first():
    versions = CodeVersions()
    versions.record([("shop", 222, 2.0)])
    versions.record([("shop", 111, 1.0)])
    assert versions.first_outdated({"shop": 111}, ["shop"]) == "shop"
    assert versions.first_outdated({"shop": 222}, ["shop"]) is None


def test_only_other_content_counts_as_a_change():
    versions = CodeVersions()
    versions.record([("shop", 111, 1.0), ("shop", 111, 2.0), ("mail", 333, 3.0)])
    assert versions.changes == 0
    versions.record([("shop", 222, 4.0)])
    assert versions.changes == 1


def test_only_the_runner_that_loaded_the_older_version_retires(make_runners):
    runners = make_runners(processes=3)
    older, newer, _ = runners.processes
    older.say(SourcesLoaded([("shop", 111, 1.0)]))
    newer.say(SourcesLoaded([("shop", 222, 2.0)]))
    runners.wait()
    assert [bool(process.received(Quit)) for process in runners.processes] == [True, False, False]
