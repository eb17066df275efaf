description: >
  Runs the tests and, if they fail, has an agent fix the code until they pass. The input is the
  folder that holds the tests, such as `tests` or `.`.

steps:
  test:
    run: python3 -m unittest discover --start-directory {{ input }}
    allow_failure: true

  fix:
    needs: test
    when: not test.passed
    role: You fix code so that its tests pass. You never change a test.
    prompt: |
      {% if round == 1 %}The tests in {{ input }} fail:
      {{ test.output }}
      {% else %}The tests still fail. Try again.{% endif %}
    until:
      run: python3 -m unittest discover --start-directory {{ input }}
    max_rounds: 3

  report:
    needs: [test, fix]
    run: echo {{ "The tests already pass." if test.passed else "The tests pass now. " ~ fix }}
