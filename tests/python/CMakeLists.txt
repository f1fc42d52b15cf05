# The package is laid out as in the wheel, and tested with pytest.
set(site ${PROJECT_BINARY_DIR}/python)
foreach(component Unspecified python)
  add_test(NAME python.install_${component}
    COMMAND ${CMAKE_COMMAND} --install ${PROJECT_BINARY_DIR} --prefix ${site}/gpuguard --component ${component})
  set_tests_properties(python.install_${component} PROPERTIES FIXTURES_SETUP python_package RESOURCE_LOCK install)
endforeach()

function(add_pytest name file)
  add_test(NAME ${name} COMMAND python3 -m pytest -q -ra -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/${file})
  set_tests_properties(${name} PROPERTIES FIXTURES_REQUIRED python_package TIMEOUT 600 SKIP_RETURN_CODE 77
    ENVIRONMENT "PYTHONPATH=${site}:${PROJECT_SOURCE_DIR}/.deps/python-tests;GPUGUARD_TEST_STAND_INS=${PROJECT_BINARY_DIR}/tests/stand_in/lib")
  # Many container images set it, and then every process that a test starts compiles pytest again.
  set_tests_properties(${name} PROPERTIES ENVIRONMENT_MODIFICATION PYTHONDONTWRITEBYTECODE=unset:)
endfunction()

foreach(part package preflight scopes recording page tutorial bare_and_wrapped)
  add_pytest(python.${part} test_${part}.py)
endforeach()
add_pytest(python.pytorch_stacks test_pytorch_stacks.py)
add_pytest(python.pytorch_memory test_pytorch_memory.py)
set_property(TEST python.pytorch_stacks python.pytorch_memory APPEND PROPERTY ENVIRONMENT
  GPUGUARD_TEST_LAUNCHES=$<TARGET_FILE:launch_on_allocation> GPUGUARD_TEST_ALLOCATOR=$<TARGET_FILE:pretend_allocator>)
set_tests_properties(python.pytorch_stacks python.pytorch_memory python.bare_and_wrapped PROPERTIES COST 60)
add_pytest(gpu.python test_on_gpu.py)
add_pytest(gpu.other_profilers test_other_profilers.py)
add_pytest(gpu.bare_and_wrapped test_bare_and_wrapped.py)
set_property(TEST gpu.bare_and_wrapped APPEND PROPERTY ENVIRONMENT GPUGUARD_TEST_REAL_GPU=1)
set_tests_properties(gpu.python gpu.other_profilers gpu.bare_and_wrapped PROPERTIES LABELS gpu RESOURCE_LOCK gpu)
