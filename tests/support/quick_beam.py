"""Has Beam remember two answers that it would work out anew for each of a test run's many jobs.

Nearly half of a tiny job's time goes to parsing the same flags and reading the same signatures.
Child processes don't inherit this, so the tests that start gandata as a program run Beam as it is.
"""

import pickle


def install():
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.transforms import userstate

    PipelineOptions.__init__ = _parsing_once(PipelineOptions.__init__)
    userstate.get_dofn_specs = _inspecting_once(userstate.get_dofn_specs)


def _parsing_once(parse):
    parsed = {}

    def init(self, flags=None, **overrides):
        if overrides or not isinstance(flags, list):
            parse(self, flags, **overrides)
        elif (key := (type(self), *flags)) in parsed:
            vars(self).update(pickle.loads(parsed[key]))  # a copy, since Beam changes its options
        else:
            parse(self, flags)
            parsed[key] = pickle.dumps(vars(self))

    return init


def _inspecting_once(state_and_timers):
    have_none = set()

    def inspect(dofn):
        # One class of DoFn wraps every plain function, so the class alone doesn't identify it.
        key = type(dofn), getattr(dofn.process, "__code__", None)
        if key in have_none:
            return set(), set()
        if not any(found := state_and_timers(dofn)):
            have_none.add(key)
        return found

    return inspect
