"""Each subprocess runs this first, and so imports OpenMMLab sooner."""

import gc

gc.set_threshold(*gc.get_threshold()[:2], 1000)
