def model_answer(run): return []
def model_sections(run): return []
