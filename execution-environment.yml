---
# For AWX. `make dist` first, then `ansible-builder build --tag kuberemedy`.
version: 3
images:
  base_image:
    name: redhat/ubi9:latest
dependencies:
  python_interpreter:
    package_system: python3.12
    python_path: /usr/bin/python3.12
  ansible_core:
    package_pip: ansible-core
  ansible_runner:
    package_pip: ansible-runner
  system:
    - openssh-clients
additional_build_files:
  - src: dist/*.whl
    dest: wheels
additional_build_steps:
  append_final:
    - COPY _build/wheels /tmp/wheels
    - RUN $PYCMD -m pip install --no-cache-dir /tmp/wheels/*.whl && rm -r /tmp/wheels
    - ENV ANSIBLE_PIPELINING=true
