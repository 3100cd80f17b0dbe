/* Calls the model that sensors.py trained, with no Python. That file says how to build this one. */

#include <stdio.h>

#include "libsensors.h"

int main(void) {
  const float readings[4] = {-0.5f, 0.0f, 0.25f, 0.75f};
  float corrected[4];

  /* The model knows three sensors. For a fourth, its index check fails, and libsensors.h explains the code. */
  for (int32_t sensor = 0; sensor < 4; sensor++) {
    int error = correct(&sensor, readings, corrected);
    printf("sensor %d:", (int)sensor);
    if (error)
      printf(" error %d", error);
    else
      for (int i = 0; i < 4; i++) printf(" %.9g", corrected[i]);
    printf("\n");
  }
  return 0;
}
