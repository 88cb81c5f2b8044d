#!/bin/sh
# Create my-project, a model-written git repository with four commits, to try `agenteval make-tasks` on.
set -eu
mkdir my-project
cd my-project
# Your git settings are not used, so the commits are the same on every machine.
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
export GIT_AUTHOR_DATE=2026-01-01T12:00:00Z GIT_COMMITTER_DATE=2026-01-01T12:00:00Z
git init --quiet --initial-branch main

commit() {
  git add .
  git -c user.name=Demo -c user.email=demo@example.com commit --quiet --message "$1"
}

cat > words.py <<'EOF'
def count(text):
    return len(text.split(" "))
EOF
cat > test_words.py <<'EOF'
import words


def test_count():
    assert words.count("a b") == 2
EOF
commit "Count the words of a text"

cat > words.py <<'EOF'
def count(text):
    return len(text.split())
EOF
cat >> test_words.py <<'EOF'


def test_repeated_spaces():
    assert words.count("a  b") == 2
EOF
commit "Fix count, which takes repeated spaces for extra words"

echo "Small functions for texts." > README.md
commit "Describe the project in a README"

cat >> words.py <<'EOF'


def longest(text):
    return max(text.split(), key=len)
EOF
cat >> test_words.py <<'EOF'


def test_longest():
    assert words.longest("a ccc bb") == "ccc"
EOF
commit "Add longest, which returns the longest word of a text"
