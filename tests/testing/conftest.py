from tests.spec_files import write_spec  # noqa: F401
