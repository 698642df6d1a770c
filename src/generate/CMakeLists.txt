doppio_component(generate
  SOURCES
    budget.cc
    decoder.cc
    drafts.cc
    model_drafter.cc
    ngram_drafter.cc
    overlap.cc
    pages.cc
    placer.cc
    prefix_cache.cc
    scheduler.cc
    score.cc
    sequence.cc
    slots.cc
    step_plan.cc
    survey.cc
  USES models runtime)
