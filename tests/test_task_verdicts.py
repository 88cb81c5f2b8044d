"A right fix passes, and nothing else does."

import pytest

from agenteval.tasks.testing import is_test_file

TESTS = """tests/data.json pkg/tests/helpers.py test/util.js test_calc.py app/tests.py a/conftest.py calc_test.py test.js
parser/testdata/want.txt parser/lex_test.go src/a.test.tsx src/a.spec.mjs src/__snapshots__/a.js.snap src/__mocks__/fs.js
packages/core/test/helper.js src/lexer/tests.rs src/snapshots/lex.snap core/src/test/resources/in.xml CalcTest.java
spec/spec_helper.rb spec/fixtures/a.yml gems/a/spec/a_spec.rb fixtures/want.json render/golden/page.html out.golden"""
PRODUCT = """cmd/util.py app/openapi_spec.py django/test/client.py numpy/testing/utils.py src/werkzeug/test.py latest.py
src/_pytest/fixtures.py snapshots/store.go src/main/java/ABTest.java lib/rack/test/utils.rb spec/openapi.yaml Contest.java
src/commands/test.ts api.spec.yaml pod_spec.go lib/rails/test_help.rb docs/test_plan.md pyproject.toml attests/a.py"""


@pytest.mark.parametrize(("names", "expected"), [(TESTS, True), (PRODUCT, False)], ids=["tests", "product"])
def test_tests_are_told_from_the_product(names, expected):
    assert [name for name in names.split() if is_test_file(name) != expected] == []
