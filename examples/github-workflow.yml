# Gates each pull request on an audit. Copy it to .github/workflows/, and askance.yaml to the repository's root.
name: Perception audit

on:
  pull_request:

permissions:
  contents: read

jobs:
  audit:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      # This fetches data and weights that are kept in Git LFS. Add a step if yours are elsewhere.
      - uses: actions/checkout@v4
        with:
          lfs: true
          persist-credentials: false

      # The gates and the baseline come from the target branch, so that a pull request which also edits
      # them is still judged by those that were accepted.
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.base_ref }}
          path: accepted
          sparse-checkout: baseline
          persist-credentials: false

      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"

      # It names Askance with its torch extra, at the version that made the baseline.
      - run: pip install -r requirements.txt

      - name: Audit
        run: askance lidar audit --config accepted/askance.yaml --baseline accepted/baseline/results.json --out audit

      - name: Show the verdict
        if: ${{ !cancelled() && hashFiles('audit/summary.md') != '' }}
        run: cat audit/summary.md >> "$GITHUB_STEP_SUMMARY"

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: audit
          path: audit
