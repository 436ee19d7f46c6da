"""The contract between the scheduler and its plugins, and how the answers of many plugins become one.

The scheduler knows how to place and evict pods, but not who should go first or who may evict whom. It asks plugins.
`plugin.py` has the questions, which are called hooks, `views.py` what a plugin is shown, and `answers.py` what it
answers with. `hooks.py` has a row for each hook, by which `wrapper.py` checks a plugin's answers and contains its
failures. `policy.py` combines the answers, tier by tier. `action.py` is the contract for users' own actions.

The invariant is that a plugin which fails harms only the jobs that make it fail: nothing starts, and nobody is evicted,
on the word of a hook that raised or gave a wrong answer.
"""
