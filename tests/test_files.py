"""Paths from the environment, locks, and how files are replaced."""

from muhlab import files


def test_a_tilde_in_a_setting_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("MUHLAB_CACHE", "~/cc")
    assert files.cache_folder() == tmp_path / "cc"
    monkeypatch.setenv("MUHLAB_CACHE", "")
    assert files.path_setting("MUHLAB_CACHE") is None
