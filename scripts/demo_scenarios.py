"""Model-written scenarios for the demo test set; make_demo_testset.py runs them.

A scenario is its starting files, then its turns. A turn is a User message, a tool call, a list of
parallel tool calls, or a plain string: the assistant's text answer.
"""

from typing import NamedTuple


class User(NamedTuple):
    text: str


class Call(NamedTuple):
    name: str
    arguments: dict


class Scenario(NamedTuple):
    id: str
    kind: str
    language: str
    files: dict[str, str]
    turns: list[User | Call | list[Call] | str]


def read(file_path, **options):
    return Call("Read", {"file_path": file_path, **options})


def write(file_path, content):
    return Call("Write", {"file_path": file_path, "content": content})


def edit(file_path, old, new, **options):
    return Call("Edit", {"file_path": file_path, "old_string": old, "new_string": new, **options})


def grep(pattern, **options):
    return Call("Grep", {"pattern": pattern, **options})


def glob(pattern, **options):
    return Call("Glob", {"pattern": pattern, **options})


def bash(command, **options):
    return Call("Bash", {"command": command, **options})


SCENARIOS = [
    Scenario(
        "fix-off-by-one",
        "fix",
        "en",
        {"total.py": "def total(n):\n    return sum(range(1, n))\n\nprint(total(4))\n"},
        [
            User("total(4) in total.py should be 10, not 6. Fix it, then run `python3 total.py`."),
            read("total.py"),
            edit("total.py", "range(1, n)", "range(1, n + 1)"),
            bash("python3 total.py"),
            "The range stopped before n. It now includes n, and the script prints 10.",
        ],
    ),
    Scenario(
        "fix-failing-check",
        "fix",
        "en",
        {
            "parity.py": 'def is_even(n):\n    """True for even n."""\n    return n % 2 == 1\n',
            "check.py": "from parity import is_even\n\nif not is_even(2):\n"
            '    raise SystemExit("FAIL: parity.py is_even(2)")\nprint("OK")\n',
        },
        [
            User("Run `python3 check.py` and fix what fails."),
            bash("python3 check.py", description="Run the check"),
            read("parity.py"),
            edit("parity.py", "n % 2 == 1", "n % 2 == 0"),
            bash("python3 check.py", description="Run the check again"),
            "is_even tested for odd numbers. I fixed the comparison and the check passes.",
        ],
    ),
    Scenario(
        "fix-ambiguous-edit",
        "fix",
        "en",
        {"services.yaml": "web:\n  port: 80\n  retries: 3\nworker:\n  retries: 3\n"},
        [
            User("In services.yaml the worker has `retries: 3`. It should be 5."),
            read("services.yaml"),
            edit("services.yaml", "retries: 3", "retries: 5"),
            edit("services.yaml", "worker:\n  retries: 3", "worker:\n  retries: 5"),
            "The worker now has 5 retries; web still has 3.",
        ],
    ),
    Scenario(
        "fix-makefile-tab",
        "fix",
        "en",
        {"Makefile": "run:\n\tpython3 app.py\n\nclean:\n    rm -f app.log\n"},
        [
            User("make says `Makefile:5: *** missing separator`. Fix the Makefile."),
            read("Makefile"),
            edit("Makefile", "    rm -f app.log", "\trm -f app.log"),
            "Line 5 was indented with spaces. It now starts with a tab, as make requires.",
        ],
    ),
    Scenario(
        "fix-js-sort",
        "fix",
        "en",
        {"src/rank.js": "export function rank(scores) {\n  return scores.sort();\n}\n"},
        [
            User("src/rank.js sorts 10 before 9. Make it sort numerically."),
            read("src/rank.js"),
            edit("src/rank.js", "scores.sort()", "scores.sort((a, b) => a - b)"),
            "The default sort compares strings, so I added a numeric comparator.",
            User("Also sort a copy, so that the input stays unchanged."),
            edit("src/rank.js", "scores.sort(", "[...scores].sort("),
            "rank now sorts a copy of scores.",
        ],
    ),
    Scenario(
        "fix-typo-two-files",
        "fix",
        "en",
        {
            "README.md": "# Inbox\n\nSend and recieve messages.\n",
            "docs/api.md": "# API\n\nCall poll() to recieve one.\n",
            "docs/setup.md": "# Setup\n\nInstall Python 3.\n",
        },
        [
            User("Search for the typo `recieve` and fix it everywhere."),
            grep("recieve"),
            [read("README.md"), read("docs/api.md")],
            edit("README.md", "recieve", "receive"),
            edit("docs/api.md", "recieve", "receive"),
            "Fixed the typo in README.md and docs/api.md.",
        ],
    ),
    Scenario(
        "fix-sql-null",
        "fix",
        "zh",
        {"active.sql": "SELECT id\nFROM orders\nWHERE deleted_at = NULL;\n"},
        [
            User("active.sql 总是查不到数据,请修复。"),
            read("active.sql"),
            edit("active.sql", "= NULL", "IS NULL"),
            "`= NULL` 永远不为真,已改成 `IS NULL`。",
            User("再搜一下还有没有 `= NULL`。"),
            grep("= NULL"),
            "没有了,仓库里搜不到 `= NULL`。",
        ],
    ),
    Scenario(
        "fix-empty-mean",
        "fix",
        "zh",
        {"stats.py": "def mean(xs):\n    return sum(xs) / len(xs)\n\nprint(mean([]))\n"},
        [
            User("stats.py 的 mean 遇到空列表会报错,应返回 0。改完运行 `python3 stats.py`。"),
            read("stats.py"),
            edit("stats.py", "sum(xs) / len(xs)", "sum(xs) / len(xs) if xs else 0"),
            bash("python3 stats.py", description="验证空列表的结果"),
            "已处理空列表,脚本现在输出 0。",
        ],
    ),
    Scenario(
        "feature-gitignore",
        "feature",
        "en",
        {"app.py": "import sys\n\nprint(sys.argv[1:])\n"},
        [
            User("Create .gitignore with three lines: `*.pyc`, `.env` and `dist/`."),
            write(".gitignore", "*.pyc\n.env\ndist/\n"),
            "Created .gitignore with the three patterns.",
            User("Change `dist/` to `build/`."),
            edit(".gitignore", "dist/", "build/"),
            "It now ignores build/ instead of dist/.",
        ],
    ),
    Scenario(
        "feature-default-argument",
        "feature",
        "en",
        {"greet.py": 'def greet(name):\n    return f"Hello, {name}!"\n\nprint(greet("team"))\n'},
        [
            User('In greet.py, give `name` the default value "world".'),
            read("greet.py"),
            edit("greet.py", "def greet(name):", 'def greet(name="world"):'),
            'name now defaults to "world".',
            User("Drop the argument from the call and run `python3 greet.py`."),
            edit("greet.py", 'greet("team")', "greet()"),
            bash("python3 greet.py"),
            "It prints `Hello, world!`.",
        ],
    ),
    Scenario(
        "feature-add-test",
        "feature",
        "en",
        {"clamp.py": 'def clamp(x, low, high):\n    """Keep x in bounds."""\n    return max(low, min(x, high))\n'},
        [
            User("Read clamp.py, write test_clamp.py that asserts clamp(9, 0, 5) == 5 and prints OK, and run it."),
            read("clamp.py"),
            write("test_clamp.py", 'from clamp import clamp\n\nassert clamp(9, 0, 5) == 5\nprint("OK")\n'),
            bash("python3 test_clamp.py", description="Run the new test"),
            "Added test_clamp.py, and it passes.",
        ],
    ),
    Scenario(
        "feature-version-bump",
        "feature",
        "en",
        {
            "package.json": '{\n  "name": "inbox",\n  "version": "1.2.0"\n}\n',
            "pyproject.toml": '[project]\nname = "inbox"\nversion = "1.2.0"\n',
        },
        [
            User("Bump the version to 1.3.0 in package.json and pyproject.toml."),
            [read("package.json"), read("pyproject.toml")],
            edit("package.json", "1.2.0", "1.3.0"),
            edit("pyproject.toml", "1.2.0", "1.3.0"),
            "Both files went from 1.2.0 to 1.3.0.",
        ],
    ),
    Scenario(
        "feature-make-target",
        "feature",
        "en",
        {"Makefile": ".PHONY: run\nrun:\n\tpython3 app.py\n"},
        [
            User("Add a phony `test` target to the Makefile that runs `python3 -m unittest`."),
            read("Makefile"),
            edit("Makefile", "\tpython3 app.py", "\tpython3 app.py\n\n.PHONY: test\ntest:\n\tpython3 -m unittest"),
            "Added a phony test target that runs `python3 -m unittest`.",
        ],
    ),
    Scenario(
        "feature-square-script",
        "feature",
        "zh",
        {"README.md": "# 练习\n\n一些小脚本。\n"},
        [
            User("新建 square.py,内容只有一行 `print(7 ** 2)`。"),
            write("square.py", "print(7 ** 2)\n"),
            "已创建 square.py。",
            User("用 python3 运行它。"),
            bash("python3 square.py"),
            "输出是 49。",
            User("把指数改成 3,再运行一次。"),
            edit("square.py", "7 ** 2", "7 ** 3"),
            bash("python3 square.py"),
            "已改成立方,输出是 343。",
        ],
    ),
    Scenario(
        "refactor-rename-variable",
        "refactor",
        "en",
        {"cart.py": "tmp = 0\nfor price in [3, 4]:\n    tmp += price\nprint(tmp)\n"},
        [
            User("Rename every `tmp` in cart.py to `total`, then run `python3 cart.py`."),
            read("cart.py"),
            edit("cart.py", "tmp", "total", replace_all=True),
            bash("python3 cart.py"),
            "Renamed all three occurrences. The script prints 7.",
        ],
    ),
    Scenario(
        "refactor-rename-function",
        "refactor",
        "en",
        {
            "geo.py": 'def calc(w, h):\n    """Size of a rectangle."""\n    return w * h\n',
            "main.py": "import geo\n\nprint(geo.calc(2, 3))\n",
        },
        [
            User("Rename `calc` to `area` across the repo."),
            grep("calc", output_mode="content"),
            [read("geo.py"), read("main.py")],
            edit("geo.py", "def calc(", "def area("),
            edit("main.py", "geo.calc(", "geo.area("),
            "Renamed it in geo.py and main.py.",
        ],
    ),
    Scenario(
        "refactor-move-file",
        "refactor",
        "en",
        {"build.sh": "#!/bin/sh\nset -e\npython3 -m compileall src\n", "README.md": "# Build\n\nRun `sh build.sh`.\n"},
        [
            User("Run `mkdir bin && mv build.sh bin/`, then update the path in README.md."),
            bash("mkdir bin && mv build.sh bin/", description="Move the build script"),
            read("README.md"),
            edit("README.md", "build.sh", "bin/build.sh"),
            "Moved the script to bin/build.sh and updated README.md.",
        ],
    ),
    Scenario(
        "refactor-var-to-const",
        "refactor",
        "zh",
        {"src/config.js": 'var host = "localhost";\nvar port = 3000;\nexport { host, port };\n'},
        [
            User("把 src/config.js 里所有的 var 改成 const。"),
            read("src/config.js"),
            edit("src/config.js", "var", "const", replace_all=True),
            "两处 var 都已改成 const。",
            User("列出所有匹配 `**/*.js` 的文件。"),
            glob("**/*.js"),
            "只有 src/config.js 一个。",
        ],
    ),
    Scenario(
        "refactor-unused-import",
        "refactor",
        "en",
        {"dump.py": 'import json\nimport os\n\nprint(json.dumps({"ok": True}))\n'},
        [
            User("Does dump.py have an unused import?"),
            read("dump.py"),
            "Yes: os is imported on line 2 and never used.",
            User("Remove it and run `python3 dump.py`."),
            edit("dump.py", "import os\n", ""),
            bash("python3 dump.py"),
            'Removed it. The script prints {"ok": true}.',
        ],
    ),
    Scenario(
        "question-list-migrations",
        "question",
        "en",
        {
            "db/001_init.sql": "CREATE TABLE items (\n  id INTEGER PRIMARY KEY\n);\n",
            "db/002_price.sql": "ALTER TABLE items\nADD COLUMN price INTEGER\nDEFAULT 0;\n",
        },
        [
            User("List the files matching `**/*.sql`."),
            glob("**/*.sql"),
            "There are two: db/001_init.sql and db/002_price.sql.",
            User("What does the second one do?"),
            read("db/002_price.sql"),
            "It adds an integer price column to items, with a default of 0.",
        ],
    ),
    Scenario(
        "question-count-todos",
        "question",
        "en",
        {
            "api.py": "# TODO: add paging\ndef items():\n    return []  # TODO: query\n",
            "cli.py": "import api\n\nprint(api.items())  # TODO: format\n",
            "NOTES.md": "# Notes\n\nTODO: write docs\n",
        },
        [
            User("Count the lines with TODO in each *.py file."),
            grep("TODO", glob="*.py", output_mode="count"),
            "api.py has 2 and cli.py has 1.",
            User("Any FIXME anywhere?"),
            grep("FIXME"),
            "No, FIXME appears nowhere in the repo.",
        ],
    ),
    Scenario(
        "question-log-lines",
        "question",
        "en",
        {
            "app.log": "INFO start\nINFO load config\nINFO connect\nWARN disk 95% full\n"
            "ERROR write failed\nINFO retry\nINFO stop\n"
        },
        [
            User("Read 2 lines of app.log, starting at line 4. What went wrong?"),
            read("app.log", offset=4, limit=2),
            "A write failed right after a warning that the disk was 95% full.",
            User("Show the lines of app.log that match `retry`."),
            grep("retry", path="app.log", output_mode="content"),
            "There is one, line 6: `INFO retry`.",
        ],
    ),
    Scenario(
        "question-compare-configs",
        "question",
        "zh",
        {
            "config/dev.yaml": "port: 8000\ndebug: true\nworkers: 2\n",
            "config/prod.yaml": "port: 80\ndebug: false\nworkers: 2\n",
        },
        [
            User("找出 config 目录下的 *.yaml 文件,看看它们有什么区别。"),
            glob("*.yaml", path="config"),
            [read("config/dev.yaml"), read("config/prod.yaml")],
            "dev 用 8000 端口并开启 debug;prod 用 80 端口并关闭 debug。workers 都是 2。",
        ],
    ),
    Scenario(
        "question-find-constant",
        "question",
        "zh",
        {
            "src/settings.py": 'HOST = "localhost"\nTIMEOUT = 30\nRETRIES = 2\n',
            "items.csv": "id,name\n1,pen\n2,ink\n3,pad\n",
        },
        [
            User("在 src 里搜索 TIMEOUT 的值,同时运行 `wc -l items.csv`。"),
            [grep("TIMEOUT", path="src", output_mode="content"), bash("wc -l items.csv")],
            "TIMEOUT 是 30,在 src/settings.py 第 2 行;items.csv 共 4 行。",
        ],
    ),
]
