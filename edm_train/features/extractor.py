from edm_train.features.subject import Subject

Extractor, TAIL_IMAGES = Subject, 200  # FORWARD
