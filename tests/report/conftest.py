from tests.spec_files import write_spec as write_spec
