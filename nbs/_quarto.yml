project:
  type: website

format:
  html:
    theme: { light: default, dark: [default, dark.scss] }
    respect-user-color-scheme: true
    highlight-style: a11y
    css: styles.css
    toc: true
    code-overflow: wrap
    tbl-colwidths: false
    grid: { body-width: 1000px, margin-width: 200px }
    html-math-method: mathml
    from: markdown-smart

website:
  title: agenteval
  search: true
  sidebar:
    style: docked
    collapse-level: 2
    contents:
      - index.md
      - section: Guides
        contents:
          - guides/workflow.md
          - guides/workflow-zh.md
          - guides/data.md
          - guides/training-data.md
          - guides/reward.md
          - guides/training-loop.md
          - guides/choosing.md
          - guides/explorer.md
          - guides/tasks.md
          - guides/distillation.ipynb
          - guides/scorers.md
          - guides/judges.md
          - guides/where.md
          - guides/models.md
          - guides/cli.md
          - guides/files.md
          - guides/figures.md
          - guides/developing.md
      - section: Metrics
        contents: metrics/*
      - section: API and source
        contents:
          - 00_api.ipynb
          - { section: workflows, contents: workflows/* }
          - explore.ipynb
          - { section: basics, contents: [01_errors.ipynb, 01_notices.ipynb, 01_spec.ipynb, 01_text.ipynb, 02_records.ipynb, 03_resources.ipynb, 05_identity.ipynb, 06_pool.ipynb, 07_metric.ipynb, 08_redaction.ipynb] }
          - { section: stats, contents: stats/* }
          - { section: formats, contents: formats/* }
          - { section: store, contents: store/* }
          - { section: serving, contents: serving/* }
          - { section: inference, contents: inference/** }
          - { section: tasks, contents: tasks/* }
          - { section: evaluator, contents: evaluator/** }
          - { section: analysis, contents: analysis/** }
          - { section: export, contents: export/* }
          - { section: views, contents: views/* }
          - { section: cli, contents: [auto: cli/*, 04_run_eval.ipynb] }
