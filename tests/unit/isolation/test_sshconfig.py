from condor_hooks.isolation.sshconfig import included_files


def test_includes_are_followed_once_each(tmp_path):
    (tmp_path / "d").mkdir()
    (tmp_path / "top").write_text(
        f"# Include /no\nInclude {tmp_path}/d/*.conf {tmp_path}/missing\n"
    )
    (tmp_path / "d/a.conf").write_text(f'Match all\n\tinclude="{tmp_path}/policy"\n')
    (tmp_path / "d/a.conf.old").touch()
    (tmp_path / "policy").write_text(f"Include {tmp_path}/d/a.conf\n")
    assert included_files(f"{tmp_path}/top") == [f"{tmp_path}/d/a.conf", f"{tmp_path}/policy"]
