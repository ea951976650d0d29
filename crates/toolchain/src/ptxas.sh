#!/bin/sh
# Stands in for ptxas, because clang's link-time optimisation has no way to pass these options.
real="${0%/*}/ptxas.real"
for word; do
  case $word in *.s) grep -qs '^\.target.*debug' "$word" && is_debug=1 ;; esac
done
# This keeps the PTX in the image, for profilers and the test driver, and changes no code.
[ -z "$is_debug" ] && exec "$real" -lineinfo "$@"
# Code from `-O0 -g` is refused unless it is assembled for debugging too.
for word; do
  shift
  case $word in -O?) ;; *) set -- "$@" "$word" ;; esac
done
exec "$real" -g -O0 "$@"
