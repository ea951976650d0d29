# find_package(Outboard) gives the target Outboard::Offload. Whatever links it is built for the devices in the
# list OUTBOARD_ARCH, and runs on Outboard.

set(OUTBOARD_ARCH cpu CACHE STRING "The devices to build for, such as cpu, sm_90 or gfx90a")
get_filename_component(_outboard_prefix "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
get_filename_component(_outboard_prefix "${_outboard_prefix}/../../.." ABSOLUTE)
set(Outboard_EXECUTABLE "${_outboard_prefix}/bin/outboard")

function(_outboard_add_flags compiler languages)
  string(REPLACE ";" "," archs "${OUTBOARD_ARCH}")
  execute_process(COMMAND "${Outboard_EXECUTABLE}" flags --compiler ${compiler} --arch "${archs}"
                  OUTPUT_VARIABLE flags OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  string(REPLACE "," "$<COMMA>" flags "${flags}")
  # SHELL keeps CMake from dropping a flag that comes twice.
  set_property(TARGET Outboard::Offload APPEND PROPERTY INTERFACE_COMPILE_OPTIONS
               "$<$<COMPILE_LANGUAGE:${languages}>:SHELL:${flags} -Qunused-arguments>")
  set_property(TARGET Outboard::Offload APPEND PROPERTY INTERFACE_LINK_OPTIONS
               "$<$<LINK_LANGUAGE:${languages}>:SHELL:${flags}>")
endfunction()

if(NOT TARGET Outboard::Offload)
  add_library(Outboard::Offload INTERFACE IMPORTED)
  set_property(TARGET Outboard::Offload PROPERTY INTERFACE_INCLUDE_DIRECTORIES "${_outboard_prefix}/include")
  _outboard_add_flags(clang C,CXX)
  if(CMAKE_Fortran_COMPILER_LOADED)
    _outboard_add_flags(flang Fortran)
  endif()
endif()
