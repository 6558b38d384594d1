# Copy to .github/workflows/, and set the repository variable RUNNER_GIT to where runner's source is.
name: model smoke tests
on: [push, pull_request]

jobs:
  check:
    runs-on: ubuntu-latest
    env:
      HF_TOKEN: ${{ secrets.HF_TOKEN }}
      SOURCE: ${{ vars.RUNNER_GIT }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/huggingface
            ~/.cargo/bin/runner
          key: runner-${{ hashFiles('suite.toml') }}
      - name: Install runner
        run: command -v runner || cargo install --locked --git "$SOURCE" runner
      - run: runner check suite.toml --junit results.xml
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: results
          path: results.xml
