"""What users do to jobs. Admission has judged the terms; these check the rest, then act."""
