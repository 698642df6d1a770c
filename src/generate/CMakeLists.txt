doppio_component(generate
  SOURCES
    budget.cc
    decoder.cc
    drafts.cc
    ngram_drafter.cc
    pages.cc
    scheduler.cc
    score.cc
    sequence.cc
    slots.cc
    step_plan.cc
  USES models runtime)
